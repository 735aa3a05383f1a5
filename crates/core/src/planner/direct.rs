//! From a pass's decisions to what cases are told.

use super::{Pass, Plan, group::GroupView, handling::restrained_handling, member::MemberView};
use crate::{
    Action, Cause, Handling, InstanceEvent, Lifecycle, Notice, Phase, Retirement, Stage,
    policy::{Directive, Disruption, Mode, RetirementSpec, spec::OnTimeout},
};

impl Pass<'_> {
    pub(super) fn direct(&self, plan: &mut Plan) {
        for census in &self.groups {
            let entries = || self.entries.iter().filter(|entry| entry.group == census.group.name);
            let cordons = self.early_cordons(census);
            let replacing = entries().any(|entry| entry.launch_first);
            for seen in &census.members {
                let instance = &seen.member.instance;
                let early_cordon = cordons.contains(instance);
                if let Some(entry) = entries().find(|entry| entry.instance == *instance) {
                    let directive = if seen.waits_for_zone() {
                        Directive::Suspend(format!("zone {} to recover", seen.member.zone))
                    } else {
                        Directive::Proceed(self.mandate(census, seen, entry, early_cordon))
                    };
                    self.order(seen, entry, directive, plan);
                } else if let Some(why) = seen.outdated.first().filter(|_| early_cordon) {
                    let entry =
                        Disruption { phase: Phase::Queued, ..seen.entry(census.group, *why, false, self.input.now) };
                    self.order(seen, &entry, Directive::Queue, plan);
                } else if replacing
                    && census.group.is_autoscaled()
                    && seen.newcomer
                    && seen.node.is_some()
                    && seen.covered
                {
                    // It is idle until the drain, and cluster-autoscaler would take it for unneeded.
                    plan.shielded.insert(instance.clone());
                }
            }
        }
    }

    /// Says how the notices that can wait are handled. A member that EC2 has not told of goes by its group.
    pub(super) fn handle(&self, plan: &mut Plan) {
        for census in &self.groups {
            for seen in census.members.iter().filter(|seen| seen.member.facts.is_some()) {
                let handling = match self.mode {
                    _ if !seen.covered => Handling::default(),
                    Mode::Observe => restrained_handling(self.policy, self.input.limits),
                    Mode::Act | Mode::Paused => self.handling(census, seen),
                };
                plan.handling.insert(seen.member.instance.clone(), handling);
            }
        }
    }

    fn handling(&self, census: &GroupView<'_>, seen: &MemberView<'_>) -> Handling {
        // A node that cannot be replaced must still be drained. While the groups are not known, neither is that.
        let passed_over = seen.at_risk.is_some() || self.mode == Mode::Paused || census.obstacle().is_some();
        let can_replace = self.notes.halts.is_empty() && (!passed_over || self.entry(&seen.member.instance).is_some());
        let waits = can_replace || self.input.stale.is_some();
        let or_drain = |action| if action == Action::Replace && !waits { Action::Drain } else { action };
        let asked = self.policy.handling;
        Handling {
            rebalance: if census.group.capacity_rebalance { asked.rebalance } else { or_drain(asked.rebalance) },
            maintenance: or_drain(asked.maintenance),
            // A policy that is silent on notices may have the group only because another has a typo.
            binding: self.spec.rebalance.is_some() || self.spec.maintenance.is_some(),
            ..asked
        }
    }

    /// Gives a directive, with the notice that it is about until the Node's record shows that.
    fn order(&self, seen: &MemberView<'_>, entry: &Disruption, directive: Directive, plan: &mut Plan) {
        let recorded = seen.retirement.is_some_and(|(reason, _)| reason.stage != Stage::Ended);
        if !recorded && !seen.member.lifecycle.is_leaving() {
            let policy = self.policy.name.clone();
            let id = format!("{policy}-{}", entry.admitted.as_millisecond());
            let cause =
                Cause::Retirement(Retirement { policy, why: entry.reason, phase: Phase::Queued, launch_first: false });
            plan.notices.push(Notice::new(
                entry.instance.clone(),
                InstanceEvent { cause, id, sent: entry.admitted, deadline: None },
            ));
        }
        plan.directives.insert(entry.instance.clone(), directive);
    }

    fn mandate(
        &self,
        census: &GroupView<'_>,
        seen: &MemberView<'_>,
        entry: &Disruption,
        early_cordon: bool,
    ) -> RetirementSpec {
        // An interruption takes over: what is left is to remove the instance, which Standby would keep for ever.
        let unhurried = !seen.doomed && !entry.reason.is_repair() && !seen.member.lifecycle.is_leaving();
        let gates = Some(&self.terms.gates).filter(|_| unhurried && !entry.reason.is_removal());
        let replacement_lacks = match census.awaited() {
            _ if !unhurried => None,
            _ if self.input.stale.is_some() => self.input.stale.map(|why| format!("news of its replacement: {why}")),
            _ if seen.member.lifecycle != Lifecycle::Standby => Some("the instance to enter Standby".to_owned()),
            0 => None,
            _ => Some(format!("a Ready replacement in group {}{}", entry.group, census.startup_remark())),
        };
        let force_after = match &self.spec.repair {
            Some(repair) if entry.reason.is_repair() => Some(repair.drain_timeout.0),
            _ if entry.reason.is_removal() => None,
            _ => (self.terms.on_drain_timeout == OnTimeout::Continue).then_some(self.terms.drain_timeout.0),
        };
        RetirementSpec {
            group: entry.group.clone(),
            why: entry.reason,
            launch_first: entry.launch_first && unhurried,
            replacement_lacks,
            confirmed: self.input.stale.is_none() && self.recheck(entry).is_some_and(|check| check.obstacle.is_none()),
            early_cordon: early_cordon && entry.reason.is_roll(),
            force_after,
            before_drain: gates.and_then(|gates| gates.before_drain.clone()),
            after_drain: gates.and_then(|gates| gates.after_drain.clone()),
        }
    }
}
