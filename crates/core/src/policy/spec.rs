//! What a policy asks for. The doc comments are the descriptions in the CRD, and their first paragraphs are the table
//! in `docs/policies.md`.

#![expect(clippy::doc_markdown, reason = "the comments are read in `kubectl explain`")]

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    LabelSelector,
    amount::Amount,
    budget::Budget,
    window::{self, Window},
};
use crate::{Action, DisruptionReason, Group, Price, model::span::Span};

/// What Kubernetes' own conditions say on a healthy node.
const HEALTHY: [(&str, &str); 5] = [
    ("Ready", "True"),
    ("MemoryPressure", "False"),
    ("DiskPressure", "False"),
    ("PIDPressure", "False"),
    ("NetworkUnavailable", "False"),
];

/// Which nodes vacate may retire, why, and how fast. A section that is absent is off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// The Auto Scaling groups that the policy covers.
    ///
    /// If two policies match a group, the older one has it. Instances without the managed tag, control-plane nodes and
    /// the nodes of Karpenter or EKS are left alone.
    #[serde(default)]
    pub groups: GroupSelector,
    /// A label selector that narrows the groups' nodes.
    ///
    /// It cannot exclude an instance that has no Node.
    #[serde(default)]
    pub node_selector: LabelSelector,
    /// Act does the work. Observe only reports it, and calls off what has begun. Paused finishes what has begun, and
    /// starts nothing.
    ///
    /// Observe never brings a drain forward: it keeps to leadTime, Ignore and Cordon, and reads Replace as Drain. To
    /// stop work in mid-drain, run `vacate pause`.
    #[serde(default)]
    pub mode: Mode,
    /// Limits on how many nodes may be out of service at once. The smallest that applies holds, or 10% if none does.
    ///
    /// Nodes count that are being retired, not Ready, missing or leaving for any reason, in all of the policy's groups.
    /// Interruptions and repairs are never limited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub budgets: Vec<Budget>,
    /// The times at which rolls and scale-down may start. With none, they may start at any time.
    ///
    /// A reason that no window is for may start at any time too. Work that has begun goes on when its window closes.
    /// Repairs, AWS's notices, fallback launches and `vacate replace` never wait. A window that never opens makes the
    /// policy invalid.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub windows: Vec<Window>,
    /// What to do on a rebalance recommendation.
    pub rebalance: Option<Rebalance>,
    /// What to do about scheduled maintenance.
    pub maintenance: Option<Maintenance>,
    /// Drains and replaces unhealthy nodes.
    ///
    /// A node that recovers before its termination goes back to work. Instances in a warm pool or in Standby are left
    /// alone.
    pub repair: Option<Repair>,
    /// Replaces outdated nodes. `vacate roll` needs this section too.
    ///
    /// Zones take turns, and the oldest node goes first. A node is passed over while a pod asks not to be disrupted, or
    /// the Eviction API would refuse one. So a crashing lone replica blocks its node, unless its PodDisruptionBudget
    /// has unhealthyPodEvictionPolicy: AlwaysAllow. Rolling the template back calls off the replacements that have not
    /// entered Standby.
    pub replacement: Option<Replacement>,
    /// Removes nodes that are not needed. vacate does not add them again when the load grows.
    ///
    /// Empty nodes go first, then outdated ones, and underused ones only while no roll is moving. One batch is removed
    /// at a time in the whole cluster. It takes the chart's allowScaleDown.
    pub scale_down: Option<ScaleDown>,
    /// Finds the pods of an interrupted node somewhere to go.
    ///
    /// waitForRoom and fallback keep a cache of every pod, and take the chart's allowCapacity.
    pub capacity: Option<Capacity>,
    /// What an on-demand instance costs for an hour, by instance type. Other types have AWS's list price.
    ///
    /// List prices are for Linux, in dollars or in China in yuan, and are read every 12 hours. Spot prices are read
    /// every hour. A node with pods and no price is neither removed under Balanced nor replaced.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 2000))]
    pub prices: BTreeMap<String, Price>,
}

/// Groups that have one of the names, or all of the tags. With neither, none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GroupSelector {
    /// Selects the groups with these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Selects the groups that have all of these tags.
    ///
    /// A group found this way counts only if it has had Nodes here, or has this cluster's tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

/// How far a policy goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum Mode {
    #[default]
    Act,
    Observe,
    Paused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rebalance {
    /// Drain, Cordon, Ignore or Replace. Replace launches another node before it drains and terminates this one.
    ///
    /// Replace is outside the budgets, and drains as Drain does if it cannot start. A replacement that gets a
    /// recommendation in its first hour works on for 5 minutes, and twice as long each time that this repeats. In a
    /// group with Capacity Rebalancing it launches nothing.
    #[serde(default)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    /// Drain or Replace. Replace launches another node before it drains and terminates this one.
    ///
    /// Ten minutes before the maintenance, the node is drained whether or not its replacement has come.
    #[serde(default)]
    #[schemars(extend("enum" = ["Drain", "Replace"]))]
    pub action: Action,
    /// How long before the maintenance to act. The default is `--maintenance-lead-time`.
    pub lead_time: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Repair {
    /// A node is unhealthy once any of these has held for its timeout. The default is Ready being False or Unknown for
    /// 5m.
    ///
    /// A rule that most Ready nodes match stops all repairs, since it is probably a mistake.
    #[schemars(length(max = 50))]
    pub conditions: Vec<UnhealthyCondition>,
    /// An instance is unhealthy if it has no Node this long after its launch. 0s turns this off.
    ///
    /// For one that comes from a warm pool or loses its Node, the time counts from when vacate sees that.
    pub startup_timeout: Span,
    /// With more unhealthy nodes than this, none is repaired. A percentage is rounded up.
    ///
    /// Nodes that are still within their timeout count too, unless they are younger than startupTimeout.
    pub max_unhealthy: Amount,
    /// How long the drain may take. Pods that a PodDisruptionBudget still holds are deleted before it ends.
    pub drain_timeout: Span,
    /// How long to wait before repairing a repair's replacement. It doubles each time, up to 16 times this.
    pub backoff: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyCondition {
    /// The type of a Node condition.
    #[schemars(length(min = 1))]
    pub r#type: String,
    /// The status that is unhealthy.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// How long the condition must have had that status.
    pub timeout: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Replacement {
    /// Replaces nodes that were not launched as their group would launch them now.
    ///
    /// $Latest, $Default and mixed-instance overrides are resolved. What cannot be resolved has not drifted.
    pub on_drift: bool,
    /// Also replaces nodes whose template's `resolve:ssm:` parameter has come to name another AMI.
    ///
    /// It takes the Terraform module's allow_image_drift.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_image_drift: bool,
    /// Replaces nodes that are older than this. It must be longer than readyTimeout.
    pub max_age: Option<Span>,
    /// LaunchFirst has the replacement Ready before the drain. TerminateFirst needs no extra node.
    ///
    /// LaunchFirst puts the instance in Standby, which takes it out of its group's load balancers before the
    /// replacement is Ready.
    pub order: Order,
    /// Label selectors that a new node must all match before it counts as Ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub readiness_gates: Vec<LabelSelector>,
    /// If a replacement is not Ready in this time, the roll is reported as halted. It goes on when one is.
    pub ready_timeout: Span,
    /// How long to wait after one node's termination before starting on the next in its group.
    pub pause: Option<Span>,
    /// Cordons outdated nodes once a replacement has joined, so that pods move only once.
    ///
    /// In a zone with no new node yet, the last outdated one stays open. The cordons are lifted while the roll stands
    /// still. A blocked node is also cordoned for drainTimeout, in case an operator then moves its pod.
    pub early_cordon: bool,
    /// How long a drain may take.
    pub drain_timeout: Span,
    /// Halt starts on no other node until the drain ends. Continue deletes the pods and terminates the instance.
    pub on_drain_timeout: OnTimeout,
    /// HTTP endpoints that must agree to each node's steps. Each has a url, a timeout and an onTimeout.
    ///
    /// vacate posts JSON with stage, policy, group, instanceId, node and reason every 2 seconds, until the answer is
    /// 2xx. It follows no redirect and uses no proxy. A gate may be asked again after it has agreed. Repairs and
    /// interruptions do not ask.
    pub gates: Gates,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Order {
    #[default]
    LaunchFirst,
    TerminateFirst,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnTimeout {
    #[default]
    Halt,
    Continue,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gates {
    /// This gate is asked before the node is cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_drain: Option<Gate>,
    /// This gate is asked between the drain and the termination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_drain: Option<Gate>,
    /// This gate is asked after the termination, before the node's place in the budget is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_termination: Option<Gate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleDown {
    /// Empty removes nodes with no pods to move. Underutilized also removes those whose pods fit on the others.
    /// Balanced does so only if the saving is worth the disruption.
    ///
    /// For Balanced, the share of the policy's cost that is saved must be at least half the share of its disruption. A
    /// node's disruption is 1, plus for each pod 1 + deletion cost / 2^27 + priority / 2^25, kept between 0 and 10.
    pub when: When,
    /// Also launches a cheaper node in another of the groups, to take the place of one or several.
    ///
    /// It replaces no more nodes at once than the budget allows. The group must be fit to be a fallback group, name its
    /// instance types, not protect new instances from scale-in, and stay even across its zones. A new node that does
    /// not suit is removed again, and its group is passed over for an hour or more, or until the policy is edited. It
    /// takes the Terraform module's allow_replace_with_cheaper.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace_with_cheaper: bool,
    /// How long a node must have been spare.
    ///
    /// A restart of the controller starts the count again.
    pub after: Span,
    /// How long to wait between tainting a node and checking it again, so that pods that are being bound to it can
    /// land.
    pub settle_time: Span,
    /// A drain that takes longer is called off.
    pub drain_timeout: Span,
    /// Also shrinks groups that cluster-autoscaler or a scaling policy manages.
    pub ignore_other_scalers: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum When {
    #[default]
    Empty,
    Underutilized,
    Balanced,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    /// Has the group launch a spot instance's replacement at its warning, and not only after its loss.
    ///
    /// The instance enters Standby, and is terminated after its drain. Nothing is launched in a group with Capacity
    /// Rebalancing, an instance refresh or a suspended Launch process, or beyond --max-extra-nodes. In a group with
    /// load balancers, the budgets limit it, and the last target is spared.
    pub launch_on_warning: bool,
    /// How long a pod that fits nowhere else may stay while a node is coming for it. A deadline cuts the wait short.
    ///
    /// A pod is not held if it has no controller, a negative priority or a constraint that is not simulated, or if its
    /// node is not Ready. The room of pods with a negative priority counts as free. Nothing reserves the new node, so
    /// pods that were Pending before get it first.
    pub wait_for_room: Option<Span>,
    /// Launches in other groups when pods lack room and their own group cannot launch.
    ///
    /// It launches as many nodes as the pods need, in the zone of their volumes or of the lost node, and no more than
    /// the group lacks. Deleting the policy leaves them running. It takes the Terraform module's allow_fallback.
    pub fallback: Option<Fallback>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Fallback {
    /// The names of the groups, best first. The policy covers them too.
    ///
    /// Each needs a launch template, the managed tag on its instances and room below its maximum size. It must have no
    /// warm pool, other scaler, instance weights or mix of spot and on-demand, and is best in one zone or with
    /// AZRebalance suspended. An empty group's nodes are taken to be like those of the group that is short, but for
    /// what its k8s.io/cluster-autoscaler/node-template/ tags say.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 10))]
    pub groups: Vec<String>,
    /// How long a group must have been short of its desired capacity.
    ///
    /// If the group is only slow, a short time launches both nodes.
    pub after: Span,
    /// How many fallback nodes there may be at a time.
    #[schemars(range(max = 500))]
    pub max_nodes: usize,
    /// How long that group must have its capacity back before the fallback nodes are removed.
    ///
    /// They go as in scale-down: only if their pods fit elsewhere, and within the budgets and windows.
    pub return_after: Span,
}

/// An endpoint that is posted to until it answers with 2xx.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// The URL that vacate posts to.
    #[schemars(pattern(r"^https?://\S+$"), length(max = 2048))]
    pub url: String,
    /// How long the gate may take to agree.
    #[serde(default = "Gate::default_timeout")]
    pub(crate) timeout: Span,
    /// Halt starts on no other node until it agrees. Continue goes on without it.
    #[serde(default)]
    pub(crate) on_timeout: OnTimeout,
}

impl Default for Repair {
    fn default() -> Self {
        let not_ready = |status: &str| UnhealthyCondition {
            r#type: "Ready".into(),
            status: status.into(),
            timeout: Span::minutes(5),
        };
        Self {
            conditions: vec![not_ready("False"), not_ready("Unknown")],
            startup_timeout: Span::minutes(10),
            max_unhealthy: Amount::Percent(20),
            drain_timeout: Span::minutes(2),
            backoff: Span::minutes(5),
        }
    }
}

impl std::fmt::Display for UnhealthyCondition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.r#type, self.status)
    }
}

impl Default for Replacement {
    fn default() -> Self {
        Self {
            on_drift: false,
            on_image_drift: false,
            max_age: None,
            order: Order::LaunchFirst,
            readiness_gates: Vec::new(),
            ready_timeout: Span::minutes(15),
            pause: None,
            early_cordon: false,
            drain_timeout: Span::minutes(15),
            on_drain_timeout: OnTimeout::Halt,
            gates: Gates::default(),
        }
    }
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self {
            when: When::Empty,
            replace_with_cheaper: false,
            after: Span::minutes(10),
            settle_time: Span(std::time::Duration::from_secs(15)),
            drain_timeout: Span::minutes(10),
            ignore_other_scalers: false,
        }
    }
}

impl Default for Fallback {
    fn default() -> Self {
        Self {
            groups: Vec::new(),
            after: Span(std::time::Duration::from_secs(45)),
            max_nodes: 10,
            return_after: Span::minutes(30),
        }
    }
}

impl Gate {
    fn default_timeout() -> Span {
        Span::minutes(10)
    }

    /// The time after which to go on without its consent, if there is one.
    pub(crate) fn patience(&self) -> Option<std::time::Duration> {
        (self.on_timeout == OnTimeout::Continue).then_some(self.timeout.0)
    }
}

impl std::fmt::Debug for Gate {
    /// The URL may hold a secret.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

impl PolicySpec {
    /// Its `capacity.fallback` section.
    pub fn fallback(&self) -> Option<&Fallback> {
        self.capacity.as_ref()?.fallback.as_ref()
    }

    /// Its `scaleDown` section, if that has `replaceWithCheaper`.
    pub fn replacing_with_cheaper(&self) -> Option<&ScaleDown> {
        self.scale_down.as_ref().filter(|terms| terms.replace_with_cheaper)
    }

    /// Whether it goes by prices, and does not only report them.
    pub fn needs_prices(&self) -> bool {
        self.scale_down.as_ref().is_some_and(|terms| terms.when == When::Balanced || terms.replace_with_cheaper)
    }

    /// When the next window for this reason opens; none if work for it may start now.
    pub fn next_window(&self, why: DisruptionReason, now: Timestamp) -> Option<Timestamp> {
        window::closed_until(&self.windows, why, now)
    }

    pub(crate) fn launches_on_warning(&self) -> bool {
        self.capacity.as_ref().is_some_and(|capacity| capacity.launch_on_warning)
    }

    pub(crate) fn wait_for_room(&self) -> Option<std::time::Duration> {
        self.capacity.as_ref()?.wait_for_room.map(|limit| limit.0)
    }

    /// Whether it depends on knowing which pods have a place.
    pub(crate) fn needs_room(&self) -> bool {
        self.wait_for_room().is_some() || self.fallback().is_some()
    }

    /// Checks what the API server cannot, or may not have.
    pub(super) fn validated(self) -> Result<Self, String> {
        for (at, budget) in self.budgets.iter().enumerate() {
            budget.check().map_err(|error| format!("spec.budgets[{at}]: {error}"))?;
        }
        for (at, window) in self.windows.iter().enumerate() {
            window.check().map_err(|error| format!("spec.windows[{at}]: {error}"))?;
        }
        if self
            .maintenance
            .as_ref()
            .is_some_and(|maintenance| matches!(maintenance.action, Action::Cordon | Action::Ignore))
        {
            return Err("spec.maintenance.action must be Drain or Replace".into());
        }
        if self.replacement.as_ref().is_some_and(|roll| roll.max_age.is_some_and(|age| age.0 <= roll.ready_timeout.0)) {
            return Err(
                "spec.replacement.maxAge must be longer than readyTimeout, or new nodes would be replaced at once"
                    .into(),
            );
        }
        if self.fallback().is_some_and(|fallback| fallback.groups.is_empty()) {
            return Err("spec.capacity.fallback.groups must name a group".into());
        }
        if self.replacing_with_cheaper().is_some_and(|terms| terms.when == When::Empty) {
            return Err(
                "spec.scaleDown.replaceWithCheaper moves pods, so when must be Balanced or Underutilized".into()
            );
        }
        if let Some((name, _)) = self.prices.iter().find(|(_, price)| **price == Price::default()) {
            return Err(format!("spec.prices: {name} must cost more than 0"));
        }
        let mut rules = self.repair.iter().flat_map(|repair| repair.conditions.iter().enumerate());
        if let Some((at, rule)) = rules.find(|(_, rule)| HEALTHY.contains(&(&rule.r#type, &rule.status))) {
            return Err(format!("spec.repair.conditions[{at}]: {rule} is what healthy nodes report"));
        }
        Ok(self)
    }
}

impl GroupSelector {
    pub(super) fn has_tags_of(&self, group: &Group) -> bool {
        !self.tags.is_empty() && self.tags.iter().all(|(key, value)| group.tags.get(key) == Some(value))
    }
}
