//! What a policy asks for. The doc comments are the descriptions in the CRD.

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
    /// The Auto Scaling groups.
    #[serde(default)]
    pub groups: GroupSelector,
    /// Narrows the groups' nodes.
    #[serde(default)]
    pub node_selector: LabelSelector,
    /// Act; Observe, to report only; or Paused, to start nothing new.
    #[serde(default)]
    pub mode: Mode,
    /// How many nodes may be disrupted at once; the smallest that applies holds. With none, 10%.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub budgets: Vec<Budget>,
    /// Work for a reason that some of these are for starts only inside one of them. With none, at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub windows: Vec<Window>,
    /// What to do on a rebalance recommendation.
    pub rebalance: Option<Rebalance>,
    /// What to do about scheduled maintenance.
    pub maintenance: Option<Maintenance>,
    /// Replaces unhealthy nodes.
    pub repair: Option<Repair>,
    /// Replaces outdated nodes.
    pub replacement: Option<Replacement>,
    /// Removes nodes that are not needed. vacate does not add them again when the load grows.
    pub scale_down: Option<ScaleDown>,
    /// Finds the pods of a lost node somewhere to go.
    pub capacity: Option<Capacity>,
    /// What an on-demand instance costs for an hour, by instance type. For other types, AWS's price list is asked.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 2000))]
    pub prices: BTreeMap<String, Price>,
}

/// Groups that have one of the names, or all of the tags. With neither, none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GroupSelector {
    /// Their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Their tags. A group found this way counts only if it has Nodes here, or this cluster's tag.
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
    /// Drain, Cordon, Ignore, or Replace: launch a replacement, then drain and terminate.
    #[serde(default)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    /// Drain, or Replace: launch a replacement, then drain and terminate.
    #[serde(default)]
    #[schemars(extend("enum" = ["Drain", "Replace"]))]
    pub action: Action,
    /// How long before the maintenance to act; by default as --maintenance-lead-time says.
    pub lead_time: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Repair {
    /// A node is unhealthy once any of these has held for its timeout.
    #[schemars(length(max = 50))]
    pub conditions: Vec<UnhealthyCondition>,
    /// An instance is unhealthy if it has no Node this long after its launch; 0s for never.
    pub startup_timeout: Span,
    /// With more unhealthy nodes than this, none is repaired. A percentage is rounded up.
    pub max_unhealthy: Amount,
    /// How long the drain may take. Pods that budgets still hold are deleted before it ends.
    pub drain_timeout: Span,
    /// The wait before repairing a repair's replacement. It doubles each time, up to 16 times this.
    pub backoff: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyCondition {
    /// The type of a Node condition.
    #[schemars(length(min = 1))]
    pub r#type: String,
    /// Its status.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// How long it must have had that status.
    pub timeout: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Replacement {
    /// Replace nodes that were not launched as their group would launch them now.
    pub on_drift: bool,
    /// Also replace nodes whose template's resolve:ssm: parameter has come to name another AMI.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_image_drift: bool,
    /// Replace nodes older than this.
    pub max_age: Option<Span>,
    /// LaunchFirst has the replacement Ready before the drain; TerminateFirst needs no extra node.
    pub order: Order,
    /// A new node counts as Ready only once it matches all of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub readiness_gates: Vec<LabelSelector>,
    /// If a replacement is not Ready in this time, the roll is reported as halted. It goes on when one is.
    pub ready_timeout: Span,
    /// The time from one node's termination to the start on the next.
    pub pause: Option<Span>,
    /// Cordon outdated nodes once a replacement has joined, so that pods move only once. Also cordon a blocked node
    /// for drainTimeout, in case an operator then moves its pod.
    pub early_cordon: bool,
    /// How long a drain may take.
    pub drain_timeout: Span,
    /// Halt starts on no other node until the drain ends. Continue deletes the pods and terminates the instance.
    pub on_drain_timeout: OnTimeout,
    /// HTTP endpoints that must agree to each node's steps.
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
    /// Before the node is cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_drain: Option<Gate>,
    /// After the drain, before the termination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_drain: Option<Gate>,
    /// After the termination, before the node's place in the budget is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_termination: Option<Gate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleDown {
    /// Empty removes nodes with no pods to move. Underutilized also removes those whose pods fit on the others.
    /// Balanced does so only if the share of the cost saved is at least half the share of the disruption.
    pub when: When,
    /// Also launch a cheaper node in another of the groups, to take the place of one or several.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace_with_cheaper: bool,
    /// How long a node must have been so.
    pub after: Span,
    /// The time from tainting a node to checking it again, for pods that are being bound to it to land.
    pub settle_time: Span,
    /// A drain that takes longer is called off.
    pub drain_timeout: Span,
    /// Also shrink groups that cluster-autoscaler or a scaling policy manages.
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
    /// Have the group launch a spot instance's replacement at its warning, and not only after its loss.
    pub launch_on_warning: bool,
    /// Hold a pod that has no place for up to this long, while capacity is coming. A deadline cuts it short.
    pub wait_for_room: Option<Span>,
    /// Launch in other groups when pods lack room and their own group cannot launch.
    pub fallback: Option<Fallback>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Fallback {
    /// The names of the groups, best first. They count among the policy's groups, and must have no other scaler.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 10))]
    pub groups: Vec<String>,
    /// How long a group must have been short of its desired capacity.
    pub after: Span,
    /// The most fallback nodes at a time.
    #[schemars(range(max = 500))]
    pub max_nodes: usize,
    /// How long that group must have its capacity back before they are removed.
    pub return_after: Span,
}

/// An endpoint that is posted to until it answers with 2xx.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// Its URL.
    #[schemars(pattern(r"^https?://\S+$"), length(max = 2048))]
    pub url: String,
    /// How long it may take to agree.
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
