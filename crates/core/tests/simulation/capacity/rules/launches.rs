//! The rules on what is launched, by Standby and by `LaunchInstances`.

use vacate_core::{
    Lifecycle, TimeExt,
    policy::{LaunchPurpose, LaunchStatus, Policy, PolicyStatus},
};

use super::{Feature, NEWS, Rule, room::all_fit};
use crate::capacity::{World, nodes::Instance, scenario::NODE_CPU};

impl World {
    pub fn check_standby(&mut self, at: usize) {
        let Instance { group, warned, .. } = self.model.machines[at];
        let is_needed = warned.is_some() && !self.model.scenario.groups[group].capacity_rebalance;
        self.require(Rule::OneStandby, is_needed, "an instance that needs no replacement enters Standby");
        let was_admitted = warned < Some(self.last_acted(Feature::LaunchOnWarning).plus(NEWS));
        let is_enabled = self.is_news(self.last_enabled(Feature::LaunchOnWarning));
        self.require(Rule::OptIn, was_admitted && is_enabled, "an instance enters Standby");
        self.reach("an instance entered Standby");

        let extra = self.model.those(|it| it.lifecycle == Lifecycle::Standby && it.is_running()).len() + 1;
        let most = self.model.scenario.max_extra_nodes.unwrap_or(usize::MAX);
        self.require(Rule::MaxExtraNodes, extra <= most, "too many instances are in Standby");
        if extra == most && self.model.those(|it| it.is_counted() && it.warned.is_some()).len() > 1 {
            self.reach("warnings outnumbered max-extra-nodes");
        }
    }

    pub fn check_exit_from_standby(&mut self) {
        self.require(Rule::KeepDesiredCapacity, false, "an interrupted instance leaves Standby");
    }

    /// A warned instance is as good as lost if something is to launch its replacement.
    pub fn note_shortfalls(&mut self) {
        let launches_on_warning = self.is_news(self.last_enabled(Feature::LaunchOnWarning));
        for group in 0..self.model.groups.len() {
            let mut capacity = self.model.capacity(group);
            capacity.retain(|at| !(launches_on_warning && self.model.machines[*at].warned.is_some()));
            let lacking = self.model.groups[group].desired.saturating_sub(capacity.len());
            let evidence = &mut self.model.evidence;

            if lacking == 0 {
                evidence.short_since.remove(&group);
            } else {
                evidence.short_since.entry(group).or_insert(self.now);
            }
            evidence.lacked.extend((1..=lacking).map(|count| ((group, count), self.now)));
        }
    }

    /// Judges a pass by the launches that it decides on. Their calls may be held up for any time.
    pub fn check_status(&mut self, policy: &Policy, status: &PolicyStatus) {
        let ledger =
            status.launches.iter().map(|it| (&it.request.group, &it.instance, it.ready.is_some(), &it.failure));
        let retiring = status.in_progress.iter().map(|it| (it.instance.as_str(), it.reason, it.phase));
        let conditions = status.conditions.iter().map(|it| format!("{} {}", it.reason, it.message));
        let (ledger, retiring, conditions): (Vec<_>, Vec<_>, Vec<_>) =
            (ledger.collect(), retiring.collect(), conditions.collect());
        self.note(format_args!("ledger {ledger:?}, retiring {retiring:?}, {conditions:?}, {:?}", status.kept));

        let mut unmade = Vec::new();
        for launch in status.launches.iter().filter(|launch| launch.failure.is_none()) {
            let is_new = policy.status.launches.iter().all(|it| it.token != launch.token);
            if is_new && launch.request.purpose == LaunchPurpose::Fallback {
                self.require(Rule::OptIn, self.is_news(self.last_acted(Feature::Fallback)), "a launch is decided on");
                self.check_shortfall(launch, &unmade, policy.uid.parse().unwrap());
                self.check_need(&unmade);
            }
            if launch.request.purpose == LaunchPurpose::Fallback && !self.model.replies.contains_key(&launch.token) {
                unmade.push(launch);
            }
        }
    }

    fn check_shortfall(&mut self, launch: &LaunchStatus, unmade: &[&LaunchStatus], policy: u64) {
        self.note_shortfalls();
        let group = self.model.scenario.group(&launch.request.for_group);
        // The nodes of an earlier shortage may stand in for capacity that has since been cancelled.
        let began = self.model.evidence.short_since.get(&group).copied();
        let standing_in = self.model.those(|it| {
            let origin = it.origin.filter(|origin| origin.for_group == group && origin.policy == policy);
            it.is_counted()
                && it.group != group
                && Some(it.launched) >= began
                && origin.is_some_and(|origin| !(origin.inherited && self.is_news(it.launched)))
        });
        let count =
            standing_in.len() + unmade.iter().filter(|it| it.request.for_group == launch.request.for_group).count() + 1;
        // The controller may know of a new warning, and not yet of an instance that the group has just launched.
        let unseen = self.model.those(|it| it.group == group && self.is_news(it.launched)).len();
        let lacked = self.model.evidence.lacked.get(&(group, count.saturating_sub(unseen).max(1)));
        let is_lacking = lacked.is_some_and(|time| self.is_news(*time));
        self.require(Rule::WithinShortfall, is_lacking, "a group gets more fallback nodes than it lacks instances");
        if count > 1 {
            self.reach("a group got several fallback nodes");
        }
    }

    fn check_need(&mut self, unmade: &[&LaunchStatus]) {
        let is_known = |it: &Instance| !self.is_news(it.launched) || it.origin.is_some_and(|it| !it.inherited);
        let is_coming = |it: &Instance| {
            let for_group =
                it.origin.filter(|origin| !self.is_deleted(origin.policy)).map_or(it.group, |origin| origin.for_group);
            it.is_starting(self.now) && it.is_running() && self.has_template([it.group, for_group])
        };
        let nodes = self.model.those(|it| is_known(it) && it.warned.is_none() && (it.takes_pods() || is_coming(it)));
        let mut rooms = self.model.rooms(nodes.iter().copied());
        let groups =
            |it: &LaunchStatus| [&it.request.group, &it.request.for_group].map(|name| self.model.scenario.group(name));
        rooms.extend(
            unmade.iter().filter(|it| self.has_template(groups(it))).map(|it| (it.request.zone.as_str(), NODE_CPU)),
        );
        let moving =
            self.model.pods.values().filter(|pod| !pod.succeeded && pod.node.is_none_or(|at| !nodes.contains(&at)));
        let is_covered = all_fit(&moving.collect::<Vec<_>>(), &rooms);
        self.require(Rule::OnlyForPods, !is_covered, "a fallback node is launched that no pod needs");
    }

    /// With no Node in its group or in the one that it stands in for, nothing tells how large a new one will be.
    fn has_template(&self, groups: [usize; 2]) -> bool {
        self.model.machines.iter().any(|it| it.is_ready() && groups.contains(&it.group))
    }

    pub fn note_stored_tokens(&mut self) {
        let Some(Policy { uid, status, .. }) = &self.model.policy else { return };
        self.model.evidence.tokens.extend(status.launches.iter().map(|it| (it.token.clone(), uid.parse().unwrap())));
    }

    /// Returns the UID of the policy whose status has had the token.
    pub fn check_call(&mut self, launch: &LaunchStatus) -> Option<u64> {
        self.note(format_args!("LaunchInstances {} {:?}", launch.token, launch.request));
        let policy = self.model.evidence.tokens.get(&launch.token).copied();
        self.require(Rule::StoreTokenFirst, policy.is_some(), "a call is made whose token a crash would lose");
        self.require(Rule::OptIn, !self.model.scenario.observe, "a policy that only observes launches");
        policy
    }

    /// By how much a group has grown through the launches of the policy that is there now.
    pub(super) fn growth(&self, group: usize) -> usize {
        let abandoned = self.model.evidence.abandoned.get(&group).unwrap_or(&0);
        let spec = &self.model.scenario.groups[group];
        if spec.spot { 0 } else { self.model.groups[group].desired.saturating_sub(spec.size + abandoned) }
    }

    pub(super) fn fallback_nodes(&self) -> usize {
        (0..self.model.groups.len()).map(|group| self.growth(group)).sum()
    }

    /// A deleted policy leaves its nodes running.
    pub fn note_deletion(&mut self) {
        for group in 0..self.model.groups.len() {
            *self.model.evidence.abandoned.entry(group).or_default() += self.growth(group);
        }
    }

    pub fn check_max_nodes(&mut self, group: usize, policy: u64) {
        if self.is_deleted(policy) {
            *self.model.evidence.abandoned.entry(group).or_default() += 1;
        }
        let is_within = Some(self.fallback_nodes()) <= self.model.scenario.max_nodes;
        self.require(Rule::MaxNodes, is_within, "there are too many fallback nodes");
        self.reach("a fallback node was launched");
    }
}
