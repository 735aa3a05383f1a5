//! The first stage of a pass: what each of a policy's groups and instances is. Later stages only read this.

mod group;
pub(super) mod ledger;
mod member;
pub(super) mod prices;
mod request;
pub(super) mod risk;
pub(super) mod timing;
pub(super) mod zones;

use jiff::Timestamp;

pub(super) use self::{
    group::{GroupView, TEMPLATE_TAGS, stored_status},
    member::{MemberView, NEW_NODE_AGE},
};
use self::{prices::Prices, timing::Timing, zones::ImpairedZones};
use super::{
    PlanInput,
    note::{Note, StatusReason},
    score::Totals,
};
use crate::{
    DisruptionReason, Group, InstanceId, Phase,
    policy::{
        Disruption, Mode, Policy, PolicySpec, budget,
        spec::{Fallback, Replacement},
    },
};

pub(super) struct PolicyView<'a> {
    pub input: &'a PlanInput<'a>,
    pub now: Timestamp,
    pub policy: &'a Policy,
    pub spec: &'a PolicySpec,
    /// The `replacement` section, or the defaults for replacing a node on a rebalance or for maintenance.
    pub terms: Replacement,
    /// The `capacity.fallback` section, or the defaults, which name no group.
    pub fallback: Fallback,
    pub mode: Mode,
    pub timing: Timing,
    pub impaired_zones: Vec<String>,
    pub groups: Vec<GroupView<'a>>,
    /// What scores are shares of.
    pub totals: Totals,
    /// The groups that it selects and an older policy has, in words.
    pub conflicts: Vec<String>,
}

impl<'a> PolicyView<'a> {
    pub fn new(
        input: &'a PlanInput<'a>,
        policy: &'a Policy,
        spec: &'a PolicySpec,
        groups: &[&'a Group],
        impaired: &ImpairedZones<'_>,
    ) -> Self {
        let terms = spec.replacement.clone().unwrap_or_default();
        let mode = if input.limits.dry_run { Mode::Observe } else { spec.mode };
        let groups =
            groups.iter().enumerate().map(|group| GroupView::new(input, policy, spec, &terms, group, impaired));
        let mut view = Self {
            input,
            now: input.now,
            policy,
            spec,
            mode,
            timing: Timing::new(policy, spec, input.now),
            groups: groups.collect(),
            terms,
            fallback: spec.fallback().cloned().unwrap_or_default(),
            impaired_zones: impaired.keys().map(ToString::to_string).collect(),
            totals: Totals::default(),
            conflicts: Vec::new(),
        };
        let disruption = |node| input.occupancy.disruption_costs.get(node).copied().unwrap_or(1.0);
        view.totals = Totals::of(view.paid().filter_map(|member| Some((member.price?, disruption(member.name())))));
        view
    }

    pub fn members(&self) -> impl Iterator<Item = &MemberView<'a>> + Clone {
        self.groups.iter().flat_map(|group| &group.members)
    }

    pub fn prices(&self) -> Prices<'a> {
        Prices { spec: self.spec, catalog: self.input.catalog }
    }

    /// The instances that it covers, as long as they cost money.
    pub fn paid(&self) -> impl Iterator<Item = &MemberView<'a>> + Clone {
        self.members().filter(|member| member.covered && !member.lifecycle.is_leaving() && !member.is_off())
    }

    pub fn member(&self, instance: &InstanceId) -> Option<&MemberView<'a>> {
        self.members().find(|member| member.instance == *instance)
    }

    pub fn group(&self, name: &str) -> Option<&GroupView<'a>> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn group_of(&self, disruption: &Disruption) -> Option<&GroupView<'a>> {
        self.group(&disruption.group)
    }

    /// Whether it may remove any node.
    pub fn scales_down(&self) -> bool {
        self.spec.scale_down.is_some() || self.members().any(|member| member.scale_down.is_some())
    }

    pub fn find(&self, disruption: &Disruption) -> Option<&MemberView<'a>> {
        self.groups.iter().find_map(|group| group.find(disruption))
    }

    /// The most nodes that may be disrupted if one more is to go for this reason.
    pub fn budget(&self, reason: DisruptionReason) -> usize {
        budget::limit(&self.spec.budgets, reason, self.total(), self.now)
    }

    /// Why nothing new may start anywhere.
    pub fn standstill(&self) -> Option<Note> {
        match self.input.stale {
            _ if self.mode == Mode::Paused => Some((StatusReason::Paused, "the policy is paused".to_owned())),
            stale => stale.map(|why| (StatusReason::Stale, why.to_owned())),
        }
    }

    /// Why no work may start that a pause stops too.
    pub fn planned_standstill(&self) -> Option<Note> {
        self.timing.paused().or_else(|| self.standstill())
    }

    /// Whether the pause stops this retirement.
    pub fn is_stopped(&self, disruption: &Disruption) -> bool {
        self.timing.pause.is_some() && self.find(disruption).is_some_and(|it| self.timing.stops(disruption.reason, it))
    }

    /// The outage of a zone in which the policy has nodes. No working node is given up during one.
    pub fn outage(&self) -> Option<Note> {
        self.groups.iter().find_map(|group| group.outage.clone())
    }

    /// The nodes that percentages are of. Extra ones that wait beside their replacements do not raise it.
    pub fn total(&self) -> usize {
        self.groups.iter().map(GroupView::size).sum()
    }

    /// Why the gate after termination has not agreed, if that is what the retirement waits for.
    pub fn gate_failure(&self, disruption: &Disruption) -> Option<&String> {
        self.input.gate_failures.get(&disruption.instance).filter(|_| disruption.phase == Phase::AfterTermination)
    }
}
