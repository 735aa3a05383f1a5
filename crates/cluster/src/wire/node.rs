//! What the controller reads of a Node.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde::{Deserialize, de::IgnoredAny};
use vacate_core::{
    LOAD_BALANCER_LABEL, Node, NodeCondition, NodeDetails, Protection, RECORD_ANNOTATION, Readiness,
    SCALE_DOWN_DISABLED_ANNOTATION, Stored, Taint,
};

use super::{Condition, Object, resource, version};

resource!(Node, v1::Node, node);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub allocatable: BTreeMap<String, String>,
    addresses: Vec<v1::NodeAddress>,
    node_info: v1::NodeSystemInfo,
    volumes_attached: Vec<IgnoredAny>,
}

fn node(Object { mut metadata, spec, status }: Object<NodeSpec, NodeStatus>) -> Node {
    let stored = Stored::read(metadata.annotations.remove(RECORD_ANNOTATION), &spec.provider_id);
    let condition =
        |it: Condition| NodeCondition { r#type: it.r#type, status: it.status, since: it.last_transition_time };
    let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
    Node {
        version: version(metadata.resource_version.as_deref()),
        created: metadata.creation_timestamp.unwrap_or_default(),
        hostname: metadata.labels.get("kubernetes.io/hostname").filter(|host| **host != metadata.name).cloned(),
        zone: (metadata.labels.get("topology.kubernetes.io/zone").map(String::as_str))
            .or_else(|| Some(spec.provider_id.strip_prefix("aws:///")?.split_once('/')?.0))
            .unwrap_or_default()
            .to_owned(),
        load_balancer_label: metadata.labels.get(LOAD_BALANCER_LABEL).cloned(),
        readiness: match ready.map(|condition| condition.status.as_str()) {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Unreachable,
            _ => Readiness::NotReady,
        },
        heartbeat: ready.and_then(|condition| condition.last_heartbeat_time),
        has_volumes: !status.volumes_attached.is_empty(),
        scale_down_disabled: metadata.annotations.contains_key(SCALE_DOWN_DISABLED_ANNOTATION),
        details: Some(Arc::new(NodeDetails {
            labels: metadata.labels,
            addresses: status.addresses.into_iter().rev().map(|entry| (entry.type_, entry.address)).collect(),
            conditions: status.conditions.into_iter().map(condition).collect(),
            protected: Protection::of(&metadata.annotations, metadata.creation_timestamp)
                .is_some_and(|protection| protection.until == Timestamp::MAX),
        })),
        name: metadata.name,
        uid: metadata.uid,
        provider_id: spec.provider_id,
        boot_id: status.node_info.boot_id,
        unschedulable: spec.unschedulable,
        taints: spec.taints,
        stored,
    }
}
