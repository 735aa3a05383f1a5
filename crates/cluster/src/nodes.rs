//! Reading and marking Nodes.

use std::sync::Arc;

use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use vacate_core::{
    CallResult, LOAD_BALANCER_LABEL, LOAD_BALANCER_LABEL_VALUE, Node, Patch, RECORD_ANNOTATION,
    SCALE_DOWN_DISABLED_ANNOTATION, Stored,
    case::{Lane, Priority},
};

use crate::{
    Cluster,
    client::{Call, Reply},
    wire::Slim,
};

/// Where a record that cannot be read is put aside when its place is needed.
const UNREADABLE_RECORD_ANNOTATION: &str = "vacate.dev/unreadable-record";

impl Cluster {
    /// Applies a patch, unless the Node has changed since. Either way, returns the Node as it is now; none if it is
    /// gone, or another has taken its name.
    pub async fn patch_node(&self, patch: &Patch, priority: Priority) -> CallResult<Option<Arc<Node>>> {
        let url = format!("/api/v1/nodes/{}", patch.base.name);
        let call = Call::write("patch nodes", Method::PATCH, &url, merge_patch(patch));
        let node = match self.call::<Slim<Node>>(priority, call).await? {
            Reply::Conflict => self.node(&patch.base.name, priority).await?,
            reply => reply.found().map(|node| Arc::new(node.object)),
        };
        Ok(node.filter(|node| node.uid == patch.base.uid))
    }

    /// Deletes this very Node, unless it has changed since. Returns whether it did.
    pub async fn delete_node(&self, node: &Node) -> CallResult<bool> {
        let path = format!("/api/v1/nodes/{}", node.name);
        let body = json!({"preconditions": {"uid": node.uid, "resourceVersion": node.version.to_string()}});
        let call = Call::write("delete nodes", Method::DELETE, &path, body);
        Ok(self.call::<IgnoredAny>(Lane::Background.into(), call).await?.found().is_some())
    }

    /// The Node of this name.
    pub async fn node(&self, name: &str, priority: Priority) -> CallResult<Option<Arc<Node>>> {
        let reply = self.call::<Slim<Node>>(priority, Call::get("get nodes", &format!("/api/v1/nodes/{name}"))).await?;
        Ok(reply.found().map(|node| Arc::new(node.object)))
    }

    /// Goes through all Nodes as they are now, and returns those that are `wanted`.
    pub async fn find_nodes(&self, mut wanted: impl FnMut(&Node) -> bool) -> CallResult<Vec<Arc<Node>>> {
        self.list_all("list nodes", "/api/v1/nodes", |Slim { object, .. }| wanted(&object).then(|| Arc::new(object)))
            .await
    }
}

fn merge_patch(patch: &Patch) -> Value {
    // Taints are replaced whole, and the record says which marks are ours: both hold only for the version they came from.
    let mut json = json!({"metadata": {"resourceVersion": patch.base.version.to_string()}});
    if patch.record.as_ref() != patch.base.stored.record() {
        let annotations = &mut json["metadata"]["annotations"];
        annotations[RECORD_ANNOTATION] = patch.record.as_ref().map(|record| json!(record).to_string()).into();
        if let Stored::Unreadable(unreadable) = &patch.base.stored {
            // All annotations share 256 KiB, and the new record must fit.
            annotations[UNREADABLE_RECORD_ANNOTATION] = vacate_core::excerpt(&unreadable.0, 64 << 10).into();
        }
    }
    if let Some(present) = patch.scale_down_disabled {
        json["metadata"]["annotations"][SCALE_DOWN_DISABLED_ANNOTATION] = present.then_some("true").into();
    }
    if let Some(present) = patch.load_balancer_label {
        json["metadata"]["labels"] = json!({LOAD_BALANCER_LABEL: present.then_some(LOAD_BALANCER_LABEL_VALUE)});
    }
    if let Some(unschedulable) = patch.unschedulable {
        json["spec"]["unschedulable"] = unschedulable.then_some(true).into();
    }
    if let Some(taints) = &patch.taints {
        json["spec"]["taints"] = json!(taints);
    }
    json
}
