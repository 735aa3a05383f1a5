//! Auto Scaling groups, and whether an instance is what its group would launch now.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{InstanceId, InstanceInfo, Manager, Node};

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
    /// Its maximum size.
    pub max: usize,
    /// The zones in which it launches.
    pub zones: Vec<String>,
    /// It has both spot and on-demand instances.
    pub mixes_markets: bool,
    /// Whether its mixed instances policy launches only spot instances. Without one, its template says.
    pub spot: Option<bool>,
    /// Its instance types have weights.
    pub weighted: bool,
    /// Why its last launch failed, if it did and that was asked.
    pub launch_failure: Option<String>,
    /// What it launches from.
    pub launch: Option<Launch>,
    /// The overrides of its mixed instances policy.
    pub overrides: Vec<TypeOverride>,
    /// What the templates that name their AMI by an SSM parameter come to now, as far as that was asked.
    pub images: Vec<Image>,
    /// An AWS service is its operator, and nobody else may change it.
    pub operated: bool,
    /// It has Capacity Rebalancing, and replaces the spot instances at risk by itself.
    pub capacity_rebalance: bool,
    /// Its new instances are protected from scale-in.
    pub protects_new_instances: bool,
    /// It has a warm pool.
    pub warm_pool: bool,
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

/// The AMI that a template resolves to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The template.
    pub launch: Launch,
    /// The AMI's id.
    pub id: String,
    /// When that was asked. An instance from after then may have a newer one.
    pub asked: Timestamp,
}

/// One of a mixed group's choices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeOverride {
    /// Its instance type; none if it chooses by attributes.
    pub instance_type: Option<String>,
    /// Its own template.
    pub launch: Option<Launch>,
    /// It names an AMI, in place of the template's.
    pub has_image: bool,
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
    /// When it was seen to come into the group; none if it was there from the first.
    pub arrived: Option<Timestamp>,
    /// When it was seen to lose its Node, if it has none.
    pub node_lost: Option<Timestamp>,
    /// Its Node.
    pub node: Option<Arc<Node>>,
    /// What EC2 says about it.
    pub facts: Option<Arc<InstanceInfo>>,
}

/// Auto Scaling's lifecycle states, as far as they differ for vacate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// On its way into service.
    Pending,
    /// In service.
    InService,
    /// On its way into Standby, which lasts until its load balancers have drained.
    EnteringStandby,
    /// In Standby.
    Standby,
    /// In any other state in which it runs, such as while its root volume is replaced.
    Busy,
    /// On its way out, and perhaps waiting on a hook.
    Terminating,
    /// Kept running after its terminate hook was abandoned, until someone terminates it again.
    Retained,
    /// Terminated, detached or in the warm pool.
    Out,
}

impl Lifecycle {
    /// Reads Auto Scaling's name for a state.
    pub fn parse(state: &str) -> Self {
        match state {
            "Pending" | "Pending:Wait" | "Pending:Proceed" => Self::Pending,
            "InService" => Self::InService,
            "EnteringStandby" => Self::EnteringStandby,
            "Standby" => Self::Standby,
            "Terminating" | "Terminating:Wait" | "Terminating:Proceed" => Self::Terminating,
            "Terminated" | "Detached" => Self::Out,
            _ if state.ends_with(":Retained") => Self::Retained,
            _ if state.starts_with("Warmed:") => Self::Out,
            _ => Self::Busy,
        }
    }

    /// Whether it is in Standby, or on its way there.
    pub(crate) fn is_standby(self) -> bool {
        matches!(self, Self::EnteringStandby | Self::Standby)
    }

    /// Whether its group counts it towards the desired capacity.
    pub(crate) fn is_capacity(self) -> bool {
        matches!(self, Self::Pending | Self::InService | Self::Busy)
    }

    /// Whether its termination has been asked for, or it has left.
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Terminating | Self::Retained | Self::Out)
    }
}

impl TypeOverride {
    fn fits(&self, member: &Member) -> bool {
        self.instance_type.as_ref().is_none_or(|only| *only == member.instance_type)
    }
}

impl Group {
    /// Whether the group would not launch this member as it is. What cannot be resolved has not drifted.
    pub(crate) fn has_drifted(&self, member: &Member) -> bool {
        let is_current = |wanted: Option<&Launch>| match (wanted, &member.launch) {
            (None | Some(Launch::Template { version: None, .. }), _) => true,
            (Some(Launch::Template { id, .. }), Some(Launch::Template { id: own, version: None })) => id == own,
            (wanted, own) => wanted == own.as_ref(),
        };
        if self.overrides.is_empty() {
            return !is_current(self.launch.as_ref());
        }
        let mut choices = self.overrides.iter().filter(|choice| choice.fits(member));
        !choices.any(|choice| is_current(choice.launch.as_ref().or(self.launch.as_ref())))
    }

    /// Whether the member has another AMI than its own template would give it now.
    pub(crate) fn has_old_image(&self, member: &Member) -> bool {
        let Some((Some(own), Some(launched))) = member.facts.as_ref().map(|it| (&it.image, it.launched)) else {
            return false;
        };
        let is_newer =
            |image: &Image| member.launch.as_ref() == Some(&image.launch) && image.id != *own && launched < image.asked;
        self.images.iter().any(is_newer) && !self.overrides.iter().any(|choice| choice.has_image && choice.fits(member))
    }

    /// The controller that rolls it, unless the group's tags ask for vacate all the same.
    pub fn manager(&self) -> Option<Manager> {
        let by_tags = Manager::of_tags(&self.tags).filter(|_| !Manager::is_overruled_by(&self.tags));
        self.operated.then_some(Manager::Operator).or(by_tags)
    }

    /// Whether it has less than its desired capacity, and so is trying to launch.
    pub fn is_short(&self) -> bool {
        self.members.iter().filter(|it| it.lifecycle.is_capacity()).map(|it| it.weight).sum::<usize>() < self.desired
    }

    /// Why `LaunchInstances` does not work for it; it follows the group's name in a sentence.
    pub(crate) fn launch_obstacle(&self) -> Option<&'static str> {
        let obstacles = [
            (matches!(self.launch, Some(Launch::Configuration(_))), "has a launch configuration"),
            (self.warm_pool, "has a warm pool"),
            (self.mixes_markets, "mixes spot and on-demand instances"),
            // A launch and a removal might change its desired capacity by different amounts.
            (self.weighted, "has instance weights"),
            (self.launch_suspended, "has its Launch process suspended"),
            (self.manager().is_some(), "has another manager"),
        ];
        obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why))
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
            arrived: None,
            node_lost: None,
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
        let choice = |name: &str, launch| TypeOverride { instance_type: Some(name.into()), launch, has_image: false };
        let overrides = vec![choice("m7i.large", None), choice("m7g.large", Some(template("arm", 5)))];
        let group = Group { launch: Some(template("a", 2)), overrides, ..Group::default() };
        assert!(!drifted(&group, "m7i.large", template("a", 2)) && !drifted(&group, "m7g.large", template("arm", 5)));
        assert!(drifted(&group, "m7g.large", template("arm", 4)) && drifted(&group, "m5.large", template("a", 2)));
    }
}
