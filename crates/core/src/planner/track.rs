//! Following the retirements under way.
//!
//! Nodes' records say how far each has got. The policy's last status adds those that have no record: the newly
//! admitted, and instances whose Node is gone or never came.

use super::{Pass, Plan, group::GroupView, member::MemberView};
use crate::{
    DisruptionReason, Phase, Stage, TimeExt,
    policy::{
        Disruption, Gate, GateCall, GateStage, Mode,
        spec::{OnTimeout, When},
    },
};

impl Pass<'_> {
    pub(super) fn track(&mut self, plan: &mut Plan) {
        if self.mode == Mode::Observe {
            return;
        }
        let mut entries = self.policy.status.in_progress.clone();
        entries.extend(self.unlisted());
        for entry in entries {
            let Some(at) = self.groups.iter().position(|census| census.group.name == entry.group) else { continue };
            let replacing = !entry.reason.is_repair() && !entry.reason.is_removal();
            let kept = if let Some(seen) = self.groups[at].find(&entry) {
                let followed = self.follow(entry, seen);
                let leaving = seen.member.lifecycle.is_leaving();
                let removal = followed.as_ref().filter(|entry| entry.reason.is_removal() && !leaving);
                let doubt = removal.and_then(|entry| self.second_thoughts(&self.groups[at], seen, entry));
                let called_off = doubt.map(|why| format!("the removal of {} is called off: {why}", seen.name()));
                plan.called_off.extend(called_off.clone().map(|why| (self.policy.name.clone(), why)));
                followed.filter(|_| called_off.is_none())
            } else {
                let ended = self.see_off(entry, plan);
                let memory = &mut self.groups[at].memory;
                memory.last_replacement =
                    if replacing && ended.is_none() { Some(self.input.now) } else { memory.last_replacement };
                ended
            };
            if let Some(entry) = kept {
                let is_suspended = self.groups[at].find(&entry).is_some_and(MemberView::waits_for_zone);
                self.notes.halts.extend(self.halt(&entry).filter(|_| !is_suspended));
                self.entries.push(entry);
            }
        }
    }

    /// Retirements that only a record knows of, because a crash came before the status was written, or the group
    /// has passed from another policy to this one.
    fn unlisted(&self) -> Vec<Disruption> {
        let members = self.groups.iter().flat_map(|census| census.members.iter().map(move |seen| (census.group, seen)));
        let recorded = members.filter_map(|(group, seen)| {
            let (reason, retirement) = seen.retirement.filter(|_| seen.is_recorded_as_retiring())?;
            let listed = self.policy.status.in_progress.iter().any(|entry| entry.instance == seen.member.instance);
            // The record may be forged, so it must be borne out.
            let borne_out = match seen.member.lifecycle {
                state if state.is_leaving() => true,
                state if state.is_standby() && retirement.launch_first => !retirement.why.is_removal(),
                _ => seen.warrants(retirement.why, self.input.now),
            };
            let entry = seen.entry(group, retirement.why, retirement.launch_first, reason.event.sent);
            (!listed && seen.covered && borne_out).then_some(entry)
        });
        recorded.collect()
    }

    fn follow(&self, mut entry: Disruption, seen: &MemberView<'_>) -> Option<Disruption> {
        let standby = seen.member.lifecycle.is_standby();
        match seen.retirement {
            Some((reason, retirement)) if seen.is_recorded_as_retiring() => {
                (entry.phase, entry.since) = (retirement.phase, reason.since);
            }
            // Someone restored the node. Unless it is in Standby, that holds until the next admission.
            Some((reason, _)) if reason.stage == Stage::Ended && reason.since >= entry.admitted => {
                (entry.phase, entry.since, entry.admitted) = (Phase::Admitted, self.input.now, self.input.now);
                return standby.then_some(entry);
            }
            _ => {}
        }
        if seen.member.lifecycle.is_leaving() {
            return (entry.phase >= Phase::Draining || entry.node.is_none() || entry.launch_first).then_some(entry);
        }
        // Without a Node there is no record to say so, and the wait must still be timed.
        if standby && entry.launch_first && entry.phase < Phase::Launching {
            (entry.phase, entry.since) = (Phase::Launching, self.input.now);
        }
        // Leaving Standby would raise the desired capacity, so a retirement that has entered it is seen through.
        // So is one that may have: a deleted Node takes its record with it, and the group is read only now and then.
        let node_deleted = entry.node.is_some() && seen.node.is_none();
        let committed = entry.launch_first && (standby || entry.phase >= Phase::Launching || node_deleted);
        let grounds =
            if entry.reason.is_removal() { seen.covered } else { seen.warrants(entry.reason, self.input.now) };
        let warranted = grounds && !seen.doomed && !standby;
        (self.asks_for(&entry) && (committed || warranted || entry.phase == Phase::Terminating)).then_some(entry)
    }

    fn asks_for(&self, entry: &Disruption) -> bool {
        match entry.reason {
            why if why.is_repair() => self.spec.repair.is_some(),
            DisruptionReason::Empty => self.spec.scale_down.is_some(),
            DisruptionReason::Underutilized => {
                self.spec.scale_down.as_ref().is_some_and(|terms| terms.when == When::Underutilized)
            }
            why if why.is_roll() => self.spec.replacement.is_some(),
            _ => self.spec.rebalance.is_some() || self.spec.maintenance.is_some(),
        }
    }

    /// Keeps an instance that is gone for as long as the gate after termination has not agreed.
    fn see_off(&self, mut entry: Disruption, plan: &mut Plan) -> Option<Disruption> {
        let gate = self
            .terms
            .gates
            .after_termination
            .as_ref()
            .filter(|_| !entry.reason.is_repair() && !entry.reason.is_removal())?;
        if entry.phase != Phase::AfterTermination {
            (entry.phase, entry.since) = (Phase::AfterTermination, self.input.now);
        }
        let given_up = gate.patience().is_some_and(|patience| entry.since.plus(patience) <= self.input.now);
        if self.input.gates_passed.contains(&entry.instance) {
            return None;
        }
        let calls = if given_up { &mut plan.gates_given_up } else { &mut plan.gates };
        calls.push(GateCall {
            gate: gate.clone(),
            stage: GateStage::AfterTermination,
            policy: self.policy.name.clone(),
            group: entry.group.clone(),
            instance_id: entry.instance.clone(),
            node: entry.node.clone(),
            reason: entry.reason,
        });
        (!given_up).then_some(entry)
    }

    /// Why a retirement that has outstayed its limit halts the roll.
    fn halt(&self, entry: &Disruption) -> Option<(&'static str, String)> {
        let (terms, gates) = (&self.terms, &self.terms.gates);
        let gate = |gate: Option<&Gate>, what| {
            gate.filter(|gate| gate.patience().is_none()).map(|gate| (gate.timeout, "GateTimeout", what))
        };
        let (limit, reason, what) = match entry.phase {
            Phase::Terminating => (terms.ready_timeout, "TerminationTimeout", "is not terminated"),
            _ if entry.reason.is_repair() || entry.reason.is_removal() => return None,
            Phase::Admitted => (terms.ready_timeout, "StartTimeout", "has made no recorded progress"),
            Phase::Launching => {
                (terms.ready_timeout, "ReplacementNotReady", "waits in Standby, and no replacement is Ready")
            }
            Phase::Draining if terms.on_drain_timeout == OnTimeout::Halt => {
                (terms.drain_timeout, "DrainTimeout", "is not drained")
            }
            Phase::BeforeDrain => gate(gates.before_drain.as_ref(), "has not passed the beforeDrain gate")?,
            Phase::AfterDrain => gate(gates.after_drain.as_ref(), "has not passed the afterDrain gate")?,
            Phase::AfterTermination => {
                gate(gates.after_termination.as_ref(), "has not passed the afterTermination gate")?
            }
            _ => return None,
        };
        let name = entry.node.as_deref().unwrap_or(entry.instance.as_str());
        let cause = match self.gate_failure(entry) {
            Some(failure) => format!(": {failure}"),
            None if entry.phase == Phase::Launching => self
                .groups
                .iter()
                .find(|it| it.group.name == entry.group)
                .map(GroupView::startup_remark)
                .unwrap_or_default(),
            None => String::new(),
        };
        (entry.since.plus(limit.0) <= self.input.now)
            .then(|| (reason, format!("{name} {what} after {}{cause}", String::from(limit))))
    }

    /// Why the gate after termination has not agreed, if that is what the retirement waits for.
    pub(super) fn gate_failure(&self, entry: &Disruption) -> Option<&String> {
        self.input.gate_failures.get(&entry.instance).filter(|_| entry.phase == Phase::AfterTermination)
    }
}
