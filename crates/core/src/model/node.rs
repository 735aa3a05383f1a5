//! The little that vacate keeps of a Node.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;

use super::record::Changes;
use crate::{
    Cause, InstanceId, InstanceInfo, Membership, Reason, Record, RecordError, Taint, TimeExt,
    model::instance::CLOCK_SLACK,
};

/// A Node, as last seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Its name, which a later Node may reuse.
    pub name: String,
    /// Its UID, which none does.
    pub uid: String,
    /// Its resource version.
    pub version: u64,
    /// When it registered.
    pub created: Timestamp,
    /// Its `spec.providerID`, which may be empty.
    pub provider_id: String,
    /// Its `kubernetes.io/hostname` label, where that differs from its name.
    pub hostname: Option<String>,
    /// Its availability zone by its label or provider id, or else empty.
    pub zone: String,
    /// Its Ready condition.
    pub readiness: Readiness,
    /// When a kubelet last reported that condition.
    pub heartbeat: Option<Timestamp>,
    /// Changes with every boot of the machine.
    pub boot_id: String,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// All of its taints.
    pub taints: Vec<Taint>,
    /// The value of the label that excludes it from load balancers.
    pub load_balancer_label: Option<String>,
    /// It has the annotation that keeps cluster-autoscaler from removing it.
    pub scale_down_disabled: bool,
    /// Its status lists attached volumes.
    pub has_volumes: bool,
    /// vacate's record on it.
    pub stored: Stored,
    /// Kept only while it has a record or policies are on, so that thousands of idle Nodes cost little.
    pub details: Option<Arc<NodeDetails>>,
}

/// A Node's Ready condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    /// True.
    Ready,
    /// False, or not reported yet.
    #[default]
    NotReady,
    /// Unknown: the kubelet has stopped reporting.
    Unreachable,
}

/// What notifications and policies need of a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeDetails {
    /// All of its labels.
    pub labels: BTreeMap<String, String>,
    /// The first address of each type, such as `InternalIP`.
    pub addresses: BTreeMap<String, String>,
    /// Its conditions.
    pub conditions: Vec<NodeCondition>,
    /// An annotation asks that it not be disrupted.
    pub protected: bool,
}

/// One of a Node's conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeCondition {
    /// Its type, such as `Ready`.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// Since when it has had that status.
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<Timestamp>,
}

/// What a Node's record annotation holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stored {
    /// There is none.
    #[default]
    Nothing,
    /// A record.
    Record(Arc<Record>),
    /// Text that cannot be used, and why.
    Unreadable(Arc<(String, RecordError)>),
}

impl Stored {
    /// Reads the annotation of a Node that has this provider id.
    pub fn read(annotation: Option<String>, provider_id: &str) -> Self {
        let Some(text) = annotation else { return Self::Nothing };
        match Record::parse(&text, InstanceId::from_provider_id(provider_id).as_ref()) {
            Ok(record) => Self::Record(Arc::new(record)),
            Err(error) => Self::Unreadable(Arc::new((text, error))),
        }
    }

    /// The record, if there is a readable one.
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Nothing | Self::Unreadable(_) => None,
        }
    }
}

impl Node {
    /// The reasons in its record, ended ones included.
    pub(crate) fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.stored.record().into_iter().flat_map(|record| &record.reasons)
    }

    /// Whether its record says that EC2 is reclaiming its spot instance.
    pub fn has_spot_warning(&self) -> bool {
        self.reasons().any(|it| it.keeps_cordoned() && matches!(it.event.cause, Cause::SpotInterruption { .. }))
    }

    /// Whether it has a record that it did not have `before`, for which a case is to be opened.
    pub fn has_new_record(&self, before: Option<&Self>) -> bool {
        self.stored.record().is_some() && before.is_none_or(|before| before.stored != self.stored)
    }

    /// The instance that its provider id names.
    pub fn instance(&self) -> Option<InstanceId> {
        InstanceId::from_provider_id(&self.provider_id)
    }

    /// Whether this is the Node of an instance, as EC2 describes it now.
    pub fn belongs_to(&self, instance: &InstanceId, info: &InstanceInfo) -> bool {
        // Addresses are reused, and DNS names with them. A name counts only if the provider id says nothing, and only
        // while the instance is sure to hold it.
        let speaks_for_itself =
            ["aws://", "eks-hybrid://", "i-"].iter().any(|known| self.provider_id.starts_with(known));
        if speaks_for_itself || info.state.is_final() {
            return self.instance().as_ref() == Some(instance);
        }
        info.dns_name.as_deref().is_some_and(|dns_name| {
            let host = dns_name.split('.').next().unwrap_or(dns_name);
            self.hostname.iter().chain([&self.name]).any(|name| name == dns_name || name == host)
        })
    }

    /// Its name up to the first dot. The domain of an instance's host name depends on its VPC's DHCP options.
    pub fn host(&self) -> &str {
        self.name.split('.').next().unwrap_or(&self.name)
    }

    /// Whether a live instance has taken over this Node from one that is gone, and of which EC2 last said `former`.
    ///
    /// A kubelet that finds a Node of its own name uses it, and the provider id cannot change. The name alone is not
    /// enough: the address may have gone to an instance that never joins this cluster, and other VPCs have it too.
    pub fn is_taken_over_by(&self, info: &InstanceInfo, former: Option<&InstanceInfo>) -> bool {
        let Some(launched) = info.launched else { return false };
        // A Node that was restored from a backup is younger than both instances.
        let came_later = launched.plus(CLOCK_SLACK) >= self.created
            || former.and_then(|former| former.launched).map_or(self.is_ready() && info.managed, |it| launched >= it);
        let has_reported = self.heartbeat.map_or(self.is_ready(), |at| at.plus(CLOCK_SLACK) >= launched);
        info.host() == Some(self.host()) && info.membership != Membership::Foreign && came_later && has_reported
    }

    /// Drops from `ours` the marks that it has lost. Should one of them come back, it is someone else's.
    pub(crate) fn forget_lifted(&self, ours: &mut Changes) {
        ours.cordon &= self.unschedulable;
        ours.load_balancer_label &= self.load_balancer_label.is_some();
        ours.scale_down_disabled &= self.scale_down_disabled;
        ours.taints.retain(|ours| self.taints.iter().any(|taint| taint.key == ours.key));
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    /// Its condition of this type, if its details are kept.
    pub(crate) fn condition(&self, r#type: &str) -> Option<&NodeCondition> {
        self.details.as_ref()?.conditions.iter().find(|condition| condition.r#type == r#type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::InstanceState;

    fn matches(name: &str, provider_id: &str, state: InstanceState) -> bool {
        let node = Node { name: name.into(), provider_id: provider_id.into(), ..Node::default() };
        let info = InstanceInfo { dns_name: Some("ip-10-0-0-1.ec2.internal".into()), state, ..InstanceInfo::default() };
        node.belongs_to(&InstanceId::parse("i-0abc1234").unwrap(), &info)
    }

    #[test]
    fn a_provider_id_outranks_the_name() {
        assert!(matches("custom", "aws:///us-east-1a/i-0abc1234", InstanceState::Terminated));
        assert!(!matches("ip-10-0-0-1.ec2.internal", "aws:///us-east-1a/i-0abc9999", InstanceState::Running));
        assert!(!matches("ip-10-0-0-1", "eks-hybrid:///us-east-1/prod/ip-10-0-0-1", InstanceState::Running));
    }

    #[test]
    fn a_node_is_taken_over_only_by_an_instance_whose_kubelet_can_have_reported() {
        let at = |second| Timestamp::from_second(second).ok();
        let node = Node {
            name: "ip-10-0-0-1.corp.example".into(),
            created: at(500).unwrap(),
            heartbeat: at(1000),
            ..Node::default()
        };
        let former = InstanceInfo { launched: at(400), ..InstanceInfo::default() };
        let info = InstanceInfo {
            dns_name: Some("ip-10-0-0-1.ec2.internal".into()),
            launched: at(900),
            ..InstanceInfo::default()
        };
        assert!(node.is_taken_over_by(&info, Some(&former)) && node.is_taken_over_by(&info, None));
        for other in [
            InstanceInfo { launched: at(300), ..info.clone() },
            InstanceInfo { launched: at(1100), ..info.clone() },
            InstanceInfo { state: InstanceState::ShuttingDown, ..info.clone() },
            InstanceInfo { membership: Membership::Foreign, ..info.clone() },
            InstanceInfo { dns_name: Some("ip-10-0-0-12.ec2.internal".into()), ..info.clone() },
        ] {
            assert!(!node.is_taken_over_by(&other, Some(&former)) && !node.is_taken_over_by(&other, None), "{other:?}");
        }
    }

    #[test]
    fn a_name_counts_only_while_the_instance_holds_it() {
        assert!(matches("ip-10-0-0-1.ec2.internal", "", InstanceState::Running));
        assert!(matches("ip-10-0-0-1", "k3s://ip-10-0-0-1", InstanceState::Stopped));
        assert!(!matches("ip-10-0-0-1", "", InstanceState::ShuttingDown));
        assert!(!matches("ip-10-0-0-12", "", InstanceState::Running));
    }
}
