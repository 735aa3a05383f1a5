//! Auto Scaling groups, and whether an instance is what its group would launch now.

use std::{collections::BTreeMap, sync::Arc};

use super::GroupSelector;
use crate::{Facts, InstanceId, Node};

/// An Auto Scaling group.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Group {
    /// Its name.
    pub name: String,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
    /// It carries this cluster's tag.
    pub tagged_ours: bool,
    /// Its desired capacity, in the units of its members' weights.
    pub desired: usize,
    /// Its minimum size, in the same units.
    pub min: usize,
    /// What it launches from.
    pub launch: Option<Launch>,
    /// The overrides of its mixed instances policy.
    pub overrides: Vec<TypeOverride>,
    /// Its `Launch` process is suspended, so no replacement would come.
    pub launch_suspended: bool,
    /// Its `AZRebalance` process is suspended, so its zones may differ in size.
    pub rebalance_suspended: bool,
    /// Whether it has a scaling policy; none if that was not found out.
    pub has_scaling_policy: Option<bool>,
    /// An instance refresh is under way.
    pub refreshing: bool,
    /// Load balancers are attached to it.
    pub balanced: bool,
    /// Its instances.
    pub members: Vec<Member>,
}

/// What an instance is launched from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    /// A launch configuration, by name.
    Configuration(String),
    /// A launch template.
    Template {
        /// Its id.
        id: String,
        /// Its version, with `$Latest` and `$Default` resolved; none if that failed.
        version: Option<u64>,
    },
}

/// One of a mixed group's choices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeOverride {
    /// Its instance type; none if it chooses by attributes.
    pub instance_type: Option<String>,
    /// Its own template.
    pub launch: Option<Launch>,
}

/// An instance of a group.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its id.
    pub instance: InstanceId,
    /// Its state in the group.
    pub lifecycle: Lifecycle,
    /// Its availability zone.
    pub zone: String,
    /// Its instance type.
    pub instance_type: String,
    /// Its share of the group's capacity.
    pub weight: usize,
    /// It is protected from scale-in.
    pub protected: bool,
    /// What it was launched from.
    pub launch: Option<Launch>,
    /// Its Node.
    pub node: Option<Arc<Node>>,
    /// What EC2 says about it.
    pub facts: Option<Arc<Facts>>,
}

/// Auto Scaling's lifecycle states, as far as they differ for vacate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// On its way into service.
    Pending,
    /// In service.
    InService,
    /// In Standby, or on its way there.
    Standby,
    /// On its way out, and perhaps waiting on a hook.
    Terminating,
    /// Terminated, detached or in the warm pool.
    Out,
}

impl Lifecycle {
    /// Reads Auto Scaling's name for a state.
    pub fn parse(state: &str) -> Self {
        match state {
            "Pending" | "Pending:Wait" | "Pending:Proceed" => Self::Pending,
            "InService" => Self::InService,
            "EnteringStandby" | "Standby" => Self::Standby,
            "Terminating" | "Terminating:Wait" | "Terminating:Proceed" => Self::Terminating,
            _ => Self::Out,
        }
    }
}

impl GroupSelector {
    pub(super) fn matches(&self, group: &Group) -> bool {
        // Other clusters' groups may carry the same tags, and all their instances would look as if they never joined.
        let ours = || group.tagged_ours || group.members.iter().any(|member| member.node.is_some());
        let tagged = !self.tags.is_empty() && self.tags.iter().all(|(key, value)| group.tags.get(key) == Some(value));
        self.names.contains(&group.name) || (tagged && ours())
    }
}

impl Group {
    /// Whether the group would not launch this member as it is. What cannot be resolved has not drifted.
    pub(super) fn has_drifted(&self, member: &Member) -> bool {
        let is_current = |wanted: Option<&Launch>| match (wanted, &member.launch) {
            (None | Some(Launch::Template { version: None, .. }), _) => true,
            (Some(Launch::Template { id, .. }), Some(Launch::Template { id: own, version: None })) => id == own,
            (wanted, own) => wanted == own.as_ref(),
        };
        if self.overrides.is_empty() {
            return !is_current(self.launch.as_ref());
        }
        let fits =
            |choice: &&TypeOverride| choice.instance_type.as_ref().is_none_or(|only| *only == member.instance_type);
        !self.overrides.iter().filter(fits).any(|choice| is_current(choice.launch.as_ref().or(self.launch.as_ref())))
    }

    pub(super) fn is_autoscaled(&self) -> bool {
        self.tags.keys().any(|key| key.starts_with("k8s.io/cluster-autoscaler/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(id: &str, version: impl Into<Option<u64>>) -> Launch {
        Launch::Template { id: id.into(), version: version.into() }
    }

    fn drifted(group: &Group, instance_type: &str, launch: Launch) -> bool {
        let (instance, lifecycle) = (InstanceId::parse("i-00000001").unwrap(), Lifecycle::InService);
        let (instance_type, launch) = (instance_type.into(), Some(launch));
        group.has_drifted(&Member {
            instance,
            lifecycle,
            zone: String::new(),
            instance_type,
            weight: 1,
            protected: false,
            launch,
            node: None,
            facts: None,
        })
    }

    #[test]
    fn an_instance_drifts_from_its_groups_template() {
        let group = Group { launch: Some(template("a", 2)), ..Group::default() };
        assert!(!drifted(&group, "m7i.large", template("a", 2)));
        assert!(!drifted(&group, "m7i.large", template("a", None)));
        for old in [template("a", 1), template("a", 3), template("b", 2), Launch::Configuration("a".into())] {
            assert!(drifted(&group, "m7i.large", old));
        }
        assert!(!drifted(&Group { launch: Some(template("a", None)), ..group }, "m7i.large", template("b", 1)));
    }

    #[test]
    fn an_override_decides_for_its_instance_type() {
        let choice = |name: &str, launch| TypeOverride { instance_type: Some(name.into()), launch };
        let overrides = vec![choice("m7i.large", None), choice("m7g.large", Some(template("arm", 5)))];
        let group = Group { launch: Some(template("a", 2)), overrides, ..Group::default() };
        assert!(!drifted(&group, "m7i.large", template("a", 2)) && !drifted(&group, "m7g.large", template("arm", 5)));
        assert!(drifted(&group, "m7g.large", template("arm", 4)) && drifted(&group, "m5.large", template("a", 2)));
    }
}
