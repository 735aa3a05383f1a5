//! The little that vacate keeps of a pod.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{OwnPod, Protection};

/// The label by which a Deployment's `ReplicaSet` tells its pods from those of the others.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// A pod on a node that is being drained.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name, which a later pod may reuse.
    pub name: String,
    /// Its UID, which none does.
    pub uid: String,
    /// The name of its node.
    pub node: String,
    /// Its resource version.
    pub version: u64,
    /// When it was created.
    pub created: Timestamp,
    /// When its grace period ends, if it is being deleted.
    pub deletion: Option<Timestamp>,
    /// Its own grace period, or that of its deletion once it is being deleted.
    pub grace: Duration,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its controller.
    pub owner: Option<Owner>,
    /// It only mirrors a static pod, which the API cannot stop.
    pub mirror: bool,
    /// Its phase is Pending.
    pub pending: bool,
    /// Its containers have ended for good.
    pub finished: bool,
    /// It has an `emptyDir` volume.
    pub local_data: bool,
    /// The claims of its persistent volumes.
    pub claims: Vec<VolumeClaim>,
    /// Its priority.
    pub priority: i64,
    /// It has a system-critical priority.
    pub critical: bool,
    /// Its Ready condition is true.
    pub ready: bool,
    /// It asks not to be disrupted.
    pub protection: Option<Protection>,
    /// vacate has detached it from its `ReplicaSet`.
    pub detached: Option<Detached>,
}

/// A `PersistentVolumeClaim` that a pod uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeClaim {
    /// Its name.
    pub name: String,
    /// It was made for this pod, and a replacement would get another.
    pub ephemeral: bool,
}

/// What vacate notes on a pod that it detaches, so that any process can go on from there or undo it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detached {
    /// The `ReplicaSet` that it had.
    pub replica_set: String,
    /// The value that its [`TEMPLATE_HASH_LABEL`] had.
    pub hash: String,
    /// When it was detached.
    pub since: Timestamp,
    /// The UID of the Deployment that it was given as an owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
}

/// A pod's controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the API's own names")]
pub struct Owner {
    /// Its API group, such as `apps`.
    pub group: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Pod {
    /// Its `DaemonSet`, unless it has finished and so is of no more use to the node.
    pub fn daemon_set(&self) -> Option<&Owner> {
        self.owner.as_ref().filter(|owner| owner.kind == "DaemonSet" && !self.finished)
    }

    /// Its `ReplicaSet` and the hash that ties it there, if it is a Deployment's pod.
    pub fn replica_set(&self) -> Option<(&Owner, &str)> {
        let owner = self.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        Some((owner, self.labels.get(TEMPLATE_HASH_LABEL)?))
    }

    /// Whether no drain can do anything about it: it is static, or has ended and is kept only by a finalizer.
    pub(crate) fn is_inert(&self) -> bool {
        self.mirror || (self.finished && self.deletion.is_some())
    }

    /// Whether a drain with the default settings leaves it where it is.
    pub fn stays(&self) -> bool {
        self.is_inert() || self.daemon_set().is_some()
    }

    pub(crate) fn is(&self, own: &OwnPod) -> bool {
        self.name == own.name && own.namespace.as_ref().is_none_or(|namespace| *namespace == self.namespace)
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
