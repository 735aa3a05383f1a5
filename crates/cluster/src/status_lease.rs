//! The Lease in which the acting controller says that it is alive. It elects nobody, so it is there with one replica too.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ListParams;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use vacate_core::{CallResult, case::Lane};

use crate::{
    Cluster,
    client::{Call, list_path},
    wire::{List, Object},
};

const API: &str = "/apis/coordination.k8s.io/v1";
/// Both the label that such a Lease is found by, and the annotation that holds the status.
const KEY: &str = "vacate.dev/controller-status";
/// Kubelets write Leases there.
const NODE_LEASES: &str = "kube-node-lease";

/// What the acting controller says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerStatus {
    /// The Lease's namespace.
    pub namespace: String,
    /// Its name.
    pub lease: String,
    /// The controller's pod.
    pub pod: Option<String>,
    /// Its release.
    pub version: String,
    /// Since when it has been acting.
    pub since: Timestamp,
    /// When it said this.
    pub renewed: Timestamp,
    /// The URL of its queue.
    pub queue: String,
    /// When that last answered a poll.
    pub last_poll: Option<Timestamp>,
    /// Roughly how many messages wait on it, if the controller may ask.
    pub backlog: Option<u64>,
    /// How many it has received and is working on.
    pub messages_held: u64,
}

impl ControllerStatus {
    /// How often it is renewed.
    pub const INTERVAL: Duration = Duration::from_secs(5);
    /// How long it holds: as long as the election's Lease, after which a standby would have taken over.
    pub const LIFETIME: Duration = Duration::from_secs(15);
}

impl Cluster {
    /// Writes the status past the queue of requests, as a storm must not make the controller look dead.
    pub async fn renew_status_lease(&self, status: &ControllerStatus) -> CallResult<()> {
        let ControllerStatus { namespace, lease, pod, renewed, .. } = status;
        let path = format!("{API}/namespaces/{namespace}/leases/{lease}?fieldManager=vacate&force=true");
        let lifetime = ControllerStatus::LIFETIME;
        let body = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": lease, "labels": {KEY: "true"}, "annotations": {KEY: json!(status).to_string()}},
            "spec": {"holderIdentity": pod, "renewTime": MicroTime(*renewed), "leaseDurationSeconds": lifetime.as_secs()},
        });
        let call = Call::apply("patch leases", &path, body).optional();
        self.call_now::<IgnoredAny>(call, lifetime).await?.required().map(drop)
    }

    /// The last status of each installation, in one namespace or else in all.
    pub async fn status_leases(&self, namespace: Option<&str>) -> CallResult<Vec<ControllerStatus>> {
        let collection =
            namespace.map_or_else(|| format!("{API}/leases"), |it| format!("{API}/namespaces/{it}/leases"));
        let path = list_path(&collection, &ListParams::default().labels(KEY))?;
        let list: List<Object> = self.call(Lane::Urgent.into(), Call::get("list leases", &path)).await?.required()?;
        let read = |Object { metadata, .. }| {
            let status = serde_json::from_str(metadata.annotations.get(KEY)?).ok()?;
            Some(ControllerStatus { namespace: metadata.namespace, lease: metadata.name, ..status })
        };
        Ok(list.items.into_iter().filter_map(read).filter(|status| status.namespace != NODE_LEASES).collect())
    }
}
