//! From a pass's decisions to what cases are told.

use super::{
    Pass, Plan,
    census::{Census, Seen},
};
use crate::{
    Cause, Event, Notice, Retirement, Stage, TimeExt,
    policy::{Action, Directive, Entry, Handling, Lifecycle, Mandate, Mode, Phase, spec::OnTimeout},
};

impl Pass<'_> {
    pub(super) fn direct(&self, plan: &mut Plan) {
        for census in &self.groups {
            let entries = || self.entries.iter().filter(|entry| entry.group == census.group.name);
            let cordoning = self.cordons_early(census);
            let replacing = entries().any(|entry| entry.launch_first);
            for seen in &census.members {
                let (instance, handling) = (&seen.member.instance, self.handling(census, seen));
                if seen.covered && handling != Handling::default() {
                    plan.handling.insert(instance.clone(), handling);
                }
                if let Some(entry) = entries().find(|entry| entry.instance == *instance) {
                    self.order(seen, entry, Directive::Proceed(self.mandate(census, seen, entry)), plan);
                } else if let Some(why) = seen.outdated.first().filter(|_| cordoning && seen.serving) {
                    let entry = Entry { phase: Phase::Queued, ..seen.entry(census.group, *why, false, self.world.now) };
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

    /// Whether outdated nodes are kept cordoned: also between batches, but not while nothing is likely to move.
    fn cordons_early(&self, census: &Census<'_>) -> bool {
        let stopped = self.mode == Mode::Paused || !self.notes.halts.is_empty() || census.obstacle().is_some();
        let busy = self.entries.iter().any(|entry| entry.group == census.group.name && entry.reason.is_budgeted());
        // After each drain, the pods that moved commonly block the next node until they are Ready.
        let settling = census
            .memory
            .last_replacement
            .is_some_and(|last| self.notes.limit > 0 && last.plus(self.terms.ready_timeout.0) > self.world.now);
        let rolling = census.memory.roll_started.is_some() && (settling || self.notes.is_between_batches());
        self.terms.early_cordon && !stopped && (busy || rolling)
    }

    fn handling(&self, census: &Census<'_>, seen: &Seen<'_>) -> Handling {
        // A node that cannot be replaced must still be drained.
        let passed_over = seen.at_risk.is_some() || self.standstill().is_some() || census.obstacle().is_some();
        let can_replace = self.notes.halts.is_empty() && (!passed_over || self.entry(&seen.member.instance).is_some());
        let or_drain = |action| if action == Action::Replace && !can_replace { Action::Drain } else { action };
        let maintenance = self.spec.maintenance.as_ref();
        Handling {
            rebalance: or_drain(self.spec.rebalance.as_ref().map(|section| section.action).unwrap_or_default()),
            maintenance: or_drain(maintenance.map(|section| section.action).unwrap_or_default()),
            lead_time: maintenance.and_then(|section| section.lead_time).map(|lead| lead.0),
        }
    }

    /// Gives a directive, with the notice that it is about until the Node's record shows that.
    fn order(&self, seen: &Seen<'_>, entry: &Entry, directive: Directive, plan: &mut Plan) {
        let recorded = seen.retirement.is_some_and(|(reason, _)| reason.stage != Stage::Ended);
        if !recorded && seen.member.lifecycle != Lifecycle::Terminating {
            let policy = self.policy.name.clone();
            let id = format!("{policy}-{}", entry.admitted.as_millisecond());
            let cause =
                Cause::Retirement(Retirement { policy, why: entry.reason, phase: Phase::Queued, launch_first: false });
            plan.notices
                .push(Notice::new(entry.instance.clone(), Event { cause, id, sent: entry.admitted, deadline: None }));
        }
        plan.directives.insert(entry.instance.clone(), directive);
    }

    fn mandate(&self, census: &Census<'_>, seen: &Seen<'_>, entry: &Entry) -> Mandate {
        // An interruption takes over: what is left is to remove the instance, which Standby would keep for ever.
        let unhurried = !seen.doomed && !entry.reason.is_repair() && seen.member.lifecycle != Lifecycle::Terminating;
        let gates = Some(&self.terms.gates).filter(|_| unhurried && !entry.reason.is_removal());
        let replacement_lacks = match census.awaited() {
            _ if !unhurried => None,
            _ if self.world.stale.is_some() => self.world.stale.map(|why| format!("news of its replacement: {why}")),
            _ if seen.member.lifecycle != Lifecycle::Standby => Some("the instance to enter Standby".to_owned()),
            0 => None,
            _ => Some(format!("a Ready replacement in group {}", entry.group)),
        };
        let force_after = match &self.spec.repair {
            Some(repair) if entry.reason.is_repair() => Some(repair.drain_timeout.0),
            _ if entry.reason.is_removal() => None,
            _ => (self.terms.on_drain_timeout == OnTimeout::Continue).then_some(self.terms.drain_timeout.0),
        };
        Mandate {
            group: entry.group.clone(),
            why: entry.reason,
            launch_first: entry.launch_first && unhurried,
            replacement_lacks,
            confirmed: self.world.stale.is_none() && self.recheck(entry).is_some_and(|check| check.obstacle.is_none()),
            early_cordon: self.terms.early_cordon && entry.reason.is_budgeted() && self.notes.halts.is_empty(),
            force_after,
            before_drain: gates.and_then(|gates| gates.before_drain.clone()),
            after_drain: gates.and_then(|gates| gates.after_drain.clone()),
        }
    }
}
