//! From a pass's findings to a policy's status.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::{
    Pass,
    group::{GroupView, remembered},
};
use crate::{
    TimeExt,
    model::text::summary,
    policy::{Condition, Disruption, Kept, Mode, Policy, PolicyStatus, status::GroupStatus},
};

const MAX_KEPT: usize = 100;
const MAX_WAITS: usize = 10;
/// How long the roll of a group that is no longer selected is remembered.
const GROUP_MEMORY: Duration = Duration::from_hours(24);

/// A reason in one word, and in a sentence.
pub(super) type Note = (&'static str, String);

/// What a pass has found that people should know.
#[derive(Default)]
pub(super) struct Notes {
    pub conflicts: Vec<String>,
    /// What needs someone's attention before the roll can go on.
    pub halts: Vec<Note>,
    /// What is due and has to wait, most important first.
    pub waits: Vec<Note>,
    pub repair_stopped: Option<Note>,
    /// Instances that stay until someone terminates them.
    pub stranded: Vec<Note>,
    pub unhealthy: usize,
    pub kept: Vec<Kept>,
    /// The budget, for the reason with the most room.
    pub limit: usize,
}

impl Notes {
    pub fn wait(&mut self, note: Note) {
        self.waits.push(note);
    }

    pub fn is_between_batches(&self) -> bool {
        self.waits.iter().any(|(reason, _)| matches!(*reason, "AwaitingReplacements" | "Checking" | "BetweenNodes"))
    }
}

/// The status of a policy that permits nothing.
pub(super) fn suspended(policy: &Policy, note: &Note, now: Timestamp) -> PolicyStatus {
    let valid = policy.spec.is_ok();
    let conditions = vec![
        condition(policy, "Valid", valid, if valid { ("Valid", String::new()) } else { note.clone() }, now),
        condition(policy, "Progressing", false, note.clone(), now),
    ];
    PolicyStatus { observed_generation: policy.generation, conditions, allowed_disruptions: 0, ..policy.status.clone() }
}

fn condition(policy: &Policy, r#type: &str, holds: bool, (reason, message): Note, now: Timestamp) -> Condition {
    let unchanged = policy.status.condition(r#type).filter(|before| before.is_true() == holds);
    Condition {
        r#type: r#type.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message,
        last_transition_time: unchanged
            .map_or(Timestamp::from_second(now.as_second()).unwrap_or(now), |before| before.last_transition_time),
    }
}

/// The first note's reason, with the messages of all that share it.
fn gather(notes: &[Note]) -> Option<Note> {
    let (reason, _) = notes.first()?;
    let mut messages: Vec<_> =
        notes.iter().filter(|(other, _)| other == reason).map(|(_, message)| message.clone()).collect();
    messages.sort();
    messages.dedup();
    Some((reason, summary(&messages)))
}

impl Pass<'_> {
    pub(super) fn report(mut self) -> PolicyStatus {
        let (policy, now, observing) = (self.policy, self.input.now, self.mode == Mode::Observe);
        let fine = |reason| (reason, String::new());
        let halt = gather(&self.notes.halts);
        let conflict =
            Some(("GroupTaken", summary(&self.notes.conflicts))).filter(|_| !self.notes.conflicts.is_empty());
        let (stopped, stranded) = (self.notes.repair_stopped.clone(), gather(&self.notes.stranded));
        let moving = !observing && !self.entries.is_empty() && halt.is_none();
        let conditions = [
            ("Valid", true, fine("Valid")),
            ("Progressing", moving, halt.clone().unwrap_or_else(|| self.activity(stopped.as_ref(), conflict.as_ref()))),
            ("Halted", halt.is_some(), halt.unwrap_or_else(|| fine("NotHalted"))),
            ("RepairAllowed", stopped.is_none(), stopped.unwrap_or_else(|| fine("WithinLimit"))),
            ("Conflict", conflict.is_some(), conflict.unwrap_or_else(|| fine("NoConflict"))),
            ("Stranded", stranded.is_some(), stranded.unwrap_or_else(|| fine("NotStranded"))),
        ];

        let members = || self.groups.iter().flat_map(|census| &census.members);
        let outdated =
            members().filter(|seen| !seen.outdated.is_empty() && self.entry(&seen.member.instance).is_none()).count()
                + self.entries.iter().filter(|entry| entry.reason.is_roll()).count();
        let nodes = members().filter(|seen| seen.covered && seen.node.is_some()).count();
        // Times that stay as they were keep an idle status from being written again and again.
        let as_before = |entry: Disruption| {
            let before = policy
                .status
                .would_disrupt
                .iter()
                .find(|before| before.instance == entry.instance && before.reason == entry.reason);
            before.cloned().unwrap_or(entry)
        };
        let would_disrupt = self.entries.extract_if(.., |_| observing).map(as_before).collect();
        let disrupted = self.disrupted();
        self.notes.kept.sort();
        self.notes.kept.truncate(MAX_KEPT);
        // What is only imagined is not remembered, and a roll that was under way is not forgotten.
        let memory = |census: GroupView<'_>| if observing { remembered(policy, census.group) } else { census.memory };
        let mut groups: Vec<_> = self.groups.into_iter().map(memory).collect();
        // Without this, a typo in the selector would lose a group that a bad image has left without a Node.
        let is_interrupted = |known: &&GroupStatus| {
            known
                .roll_started
                .is_some_and(|start| start.max(known.last_replacement.unwrap_or(start)).plus(GROUP_MEMORY) > now)
                && groups.iter().all(|group| group.name != known.name)
        };
        groups.extend(policy.status.groups.iter().filter(is_interrupted).cloned().collect::<Vec<_>>());
        PolicyStatus {
            observed_generation: policy.generation,
            replace_before: policy.replace_before.filter(|before| *before <= now),
            conditions: conditions
                .into_iter()
                .map(|(r#type, holds, note)| condition(policy, r#type, holds, note, now))
                .collect(),
            nodes,
            unhealthy: self.notes.unhealthy,
            outdated,
            disrupted,
            allowed_disruptions: self.notes.limit.saturating_sub(disrupted),
            in_progress: self.entries,
            would_disrupt,
            kept: self.notes.kept,
            blocked: self.blocked,
            groups,
            unknown: policy.status.unknown.clone(),
        }
    }

    /// What is going on, or why nothing is.
    fn activity(&self, stopped: Option<&Note>, conflict: Option<&Note>) -> Note {
        let name = |entry: &Disruption| {
            let name = entry.node.as_deref().unwrap_or(entry.instance.as_str());
            match self.gate_failure(entry) {
                Some(failure) => {
                    format!("{name} ({:?}, waiting for the afterTermination gate: {failure})", entry.reason)
                }
                None => format!("{name} ({:?})", entry.reason),
            }
        };
        let retiring = summary(&self.entries.iter().map(name).collect::<Vec<_>>());
        let members = || self.groups.iter().flat_map(|census| &census.members);
        let stale = || {
            let unknown = || members().find(|seen| seen.node.is_some() && seen.member.facts.is_none());
            let of_ec2 = || unknown().map(|seen| format!("EC2 has not told of {}", seen.name()));
            self.input.stale.map(str::to_owned).or_else(of_ec2).map(|why| ("Stale", why))
        };
        let left_to_others = || self.groups.iter().find(|it| it.group.manager().is_some())?.obstacle();
        let mut told = HashSet::new();
        let waits: Vec<_> = self.notes.waits.iter().filter(|it| told.insert(*it)).take(MAX_WAITS).cloned().collect();
        match gather(&waits).or_else(|| stopped.cloned()).or_else(stale).or_else(left_to_others) {
            _ if self.mode == Mode::Observe && !self.entries.is_empty() => {
                ("Observing", format!("would retire {retiring}"))
            }
            _ if !self.entries.is_empty() => ("Retiring", format!("retiring {retiring}")),
            Some(note) => note,
            None if self.groups.is_empty() => {
                conflict.cloned().unwrap_or(("NoGroups", "no Auto Scaling group of this cluster matches".to_owned()))
            }
            None if members().next().is_some() && !members().any(|seen| seen.covered) => {
                ("NoNodes", "no instance of the groups has the managed tag and matches nodeSelector".to_owned())
            }
            None if !self.notes.kept.is_empty() => {
                ("NodesKept", "no node can be removed; status.kept says why".to_owned())
            }
            None => ("NothingToDo", "no node is due to be retired".to_owned()),
        }
    }
}
