//! The little that vacate keeps of a pod.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;

use crate::OwnPod;

/// A pod on a node that is being drained.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name, which a later pod may reuse.
    pub name: String,
    /// Its UID, which none does.
    pub uid: String,
    /// Its resource version.
    pub version: u64,
    /// When it was created.
    pub created: Timestamp,
    /// When its grace period ends, if it is being deleted.
    pub deletion: Option<Timestamp>,
    /// Its own grace period.
    pub grace: Duration,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its controller.
    pub owner: Option<Owner>,
    /// It only mirrors a static pod, which the API cannot stop.
    pub mirror: bool,
    /// Its containers have ended for good.
    pub finished: bool,
    /// It has an `emptyDir` volume.
    pub local_data: bool,
}

/// A pod's controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the API's own names")]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Pod {
    /// Its `DaemonSet`, unless it has finished and so is of no more use to the node.
    pub fn daemon_set(&self) -> Option<&Owner> {
        self.owner.as_ref().filter(|owner| owner.kind == "DaemonSet" && !self.finished)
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
