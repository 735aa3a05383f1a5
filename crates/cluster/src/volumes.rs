//! Persistent volumes, and the nodes that they are attached to.

use k8s_openapi::api::storage::v1::VolumeAttachmentSpec;
use serde::Deserialize;
use vacate_core::{CallResult, case::Lane};

use crate::{
    Cluster,
    client::Call,
    wire::{List, Object},
};

/// A volume that is attached to a node, or on its way on or off.
#[derive(Clone, Debug)]
pub struct Attachment {
    /// The node's name.
    pub node: String,
    /// The `PersistentVolume`'s name.
    pub volume: String,
}

/// What a `PersistentVolumeClaim` is bound to.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claim {
    /// The `PersistentVolume`'s name.
    pub volume_name: String,
    access_modes: Vec<String>,
}

impl Claim {
    /// Whether pods on two nodes can use it at once.
    pub fn is_shareable(&self) -> bool {
        self.access_modes.iter().any(|mode| mode.ends_with("Many"))
    }
}

impl Cluster {
    /// All `VolumeAttachments`; no selector picks those of one node.
    pub async fn attachments(&self) -> CallResult<Vec<Attachment>> {
        // The server's cache will do: one that lags shows a volume for too long, not too short.
        let call = Call::get("list volumeattachments", "/apis/storage.k8s.io/v1/volumeattachments?resourceVersion=0");
        let list: List<Object<VolumeAttachmentSpec>> = self.call(Lane::Retry.into(), call).await?.required()?;
        let attachment = |spec: VolumeAttachmentSpec| Attachment {
            node: spec.node_name,
            volume: spec.source.persistent_volume_name.unwrap_or_else(|| "(inline)".to_owned()),
        };
        Ok(list.items.into_iter().map(|item| attachment(item.spec)).collect())
    }

    /// A `PersistentVolumeClaim`, if it exists.
    pub async fn claim(&self, namespace: &str, name: &str) -> CallResult<Option<Claim>> {
        let claims = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
        let found = self.get_named(Lane::Urgent.into(), "get persistentvolumeclaims", &claims, name).await?;
        Ok(found.map(|claim: Object<Claim>| claim.spec))
    }
}
