//! Keeping each Node's marks and record as the case wants them.
//!
//! They go in one patch. If that is refused, they go part by part, so that whatever can be written is.
//!
//! A mark that was written while the record was refused is known only to this process, and no later one lifts it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    nodes::KnownNode,
    protocol::{Effect, Effects, Lane, Priority, Report},
    state::NodeState,
};
use crate::{
    CallResult, Mode, Node, Patch, Reason, Record, Stage,
    model::{
        marks::{Marks, Part},
        record::{Changes, modes},
    },
    policy::{Directive, RetirementSpec},
};

#[derive(Debug, Default)]
pub(super) struct NodeWriter {
    /// The one patch that is unanswered.
    sent: Option<Sent>,
}

#[derive(Debug)]
struct Sent {
    lane: Lane,
    /// The Node that the patch was worked out from.
    base: Arc<Node>,
    part: Option<Part>,
    unrecorded: Option<Changes>,
}

/// How far the cordon has got, from best to worst for the drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cordon {
    Done,
    /// The node is doomed, and is drained without it.
    Failed,
    /// The same, but it may yet land, so hooks wait.
    Slow,
    Awaited,
}

impl NodeWriter {
    /// `priority` is that of the drain.
    pub fn step(&mut self, state: &mut NodeState, priority: Priority, hosts_controller: bool, out: &mut Effects) {
        let mut due = Vec::new();
        // The oldest first, since its record is the one that a new process is sure to read.
        for known in state.nodes().registered().rev() {
            for (part, patch) in patches(state, known) {
                // The controller leaves only once its successor can read all this, and a storm leaves no idle moment.
                let priority = if hosts_controller { Lane::Mark.into() } else { priority_of(&patch, state, priority) };
                due.push((priority, known.writes.failures(part), is_marked(state, known), part, patch));
            }
        }
        // One that keeps failing must not keep the others from being tried.
        due.sort_by_key(|(priority, failures, ..)| (priority.lane, *failures));
        let doomed = state.is_doomed();
        for (priority, _, marked, part, mut patch) in due {
            // A patch that waits at the back of the queue must not hold up a more pressing one.
            if self.sent.as_ref().is_some_and(|sent| sent.lane <= priority.lane) {
                return;
            }
            // Two processes that disagree, as in a rolling update, must not take turns at full speed. They come to
            // agree on outcomes, and one that is not recorded would be announced again.
            let stored = patch.base.stored.record();
            let bookkeeping = priority.lane == Lane::Background
                && stored.is_none_or(|stored| stored.reported == state.record().reported);
            let Some(KnownNode { writes, .. }) = state.nodes_mut().get_mut(&patch.base.uid) else { continue };
            if !writes.start(part, bookkeeping, marked, out) {
                continue;
            }
            // No later process can lift a mark that is not recorded, which only a doomed node can afford.
            let without_record = doomed && part != Some(Part::Record) && writes.is_refused(Some(Part::Record));
            let record = without_record.then(|| std::mem::replace(&mut patch.record, stored.cloned())).flatten();
            let (base, unrecorded) = (Arc::clone(&patch.base), record.map(|record| record.changes));
            self.sent = Some(Sent { lane: priority.lane, base, part, unrecorded });
            out.emit(Effect::Patch(patch, priority));
        }
    }

    pub fn answered(
        &mut self,
        answer: CallResult<Option<Arc<Node>>>,
        state: &mut NodeState,
        now: Timestamp,
    ) -> Option<Report> {
        let Sent { base, part, unrecorded, .. } = self.sent.take()?;
        let known = state.nodes_mut().get_mut(&base.uid)?;
        let node = match answer {
            Ok(Some(node)) => node,
            Ok(None) => {
                state.lose_node(&base.uid, now);
                return None;
            }
            Err(failure) => return known.writes.failed(part, failure),
        };
        known.writes.succeeded(part, unrecorded, &node);
        // Versions are not compared here: after a restore of etcd they run backwards.
        let news = if known.node == base { state.adopt_node(&node, now) } else { state.see_node(&node, now) };
        if state.nodes().named(&base.name).is_some_and(|known| patch(state, known, None).is_none())
            && let Some(known) = state.nodes_mut().get_mut(&base.uid)
        {
            known.writes.forget_failures();
        }
        news
    }
}

/// The state of the cordon on the Node where it is worst.
pub(super) fn cordon(state: &NodeState, out: &mut Effects) -> Cordon {
    let unmarked = state.nodes().registered().filter(|known| !state.config().dry_run && !is_marked(state, known));
    let states = unmarked.map(|KnownNode { node, writes, .. }| {
        let failed = writes.error().is_some();
        match () {
            () if !state.is_doomed() => Cordon::Awaited,
            () if !failed && !writes.is_slow(out) => Cordon::Awaited,
            () if node.unschedulable => Cordon::Done,
            () if failed => Cordon::Failed,
            () => Cordon::Slow,
        }
    });
    states.max().unwrap_or(Cordon::Done)
}

/// Whether the Node is cordoned, with a record from which a new process would carry on.
fn is_marked(state: &NodeState, KnownNode { node, .. }: &KnownNode) -> bool {
    let has_reason = |stored: &Record| stored.reasons_of(state.config().mode).any(Reason::keeps_cordoned);
    node.unschedulable && state.own_record(node).is_some_and(has_reason)
}

/// Whether the Nodes have all that they should, but for refused marks that nothing waits for.
pub(super) fn is_written(state: &NodeState) -> bool {
    let adding = state.record().current().next().is_some();
    let is_written = |known: &KnownNode| {
        let optional =
            |part: Part| known.writes.is_refused(Some(part)) && (state.is_doomed() || (adding && part > Part::Record));
        patches(state, known).all(|(part, _)| part.is_some_and(optional))
    };
    state.config().dry_run || state.nodes().registered().all(is_written)
}

fn patches(state: &NodeState, known: &KnownNode) -> impl Iterator<Item = (Option<Part>, Patch)> {
    let parts = if known.writes.is_refused(None) { Part::ALL.map(Some).to_vec() } else { vec![None] };
    let patches = parts.into_iter().filter_map(|part| Some((part, patch(state, known, part)?)));
    patches.filter(|(part, patch)| matches!(part, None | Some(Part::Record)) || patch.changes_marks())
}

fn patch(state: &NodeState, KnownNode { node, writes, .. }: &KnownNode, only: Option<Part>) -> Option<Patch> {
    // A record that was not believed may still be true, and is not erased for nothing.
    let taken_over = |stored: &Record| stored.provider_instance.as_ref() == Some(&state.record().instance);
    let unread = |stored: &Record| {
        !state.is_trusted(node) && stored.current().any(|it| state.record().find(&it.event).is_none())
    };
    if !state.record().keeps_cordoned()
        && node.stored.record().is_some_and(|stored| taken_over(stored) || unread(stored))
    {
        return None;
    }
    let out_of_service = match state.instance().live_state() {
        _ if state.config().mode == Mode::Imds => None,
        _ if !state.config().out_of_service_taint => Some(false),
        Some((state, _)) => Some(state.is_off()),
        None => node.is_ready().then_some(false),
    };
    let mut record = modes::joined(state.record().clone(), state.config().mode, state.own_record(node));
    let marks = Marks::called_for(&record, state.config(), out_of_service)
        .with_early_cordon(wants_early_cordon(state))
        .with_cordon(state.is_doomed());
    record.changes.clone_from(writes.changes());
    record.provider_instance = node.instance().filter(|named| *named != record.instance);
    Patch::towards(node, only.into_iter().fold(marks, Marks::only), record)
}

fn priority_of(patch: &Patch, state: &NodeState, of_drain: Priority) -> Priority {
    let stored = patch.base.stored.record();
    let unrecorded = state.record().at(Stage::Open).any(|reason| {
        let mut stored = stored.into_iter().flat_map(|stored| stored.reasons_of(reason.mode));
        !stored.any(|stored| stored.stage == Stage::Open && stored.event.is_about(&reason.event))
    });
    let detaching = state.record().detached_pods && stored.is_none_or(|stored| !stored.detached_pods);
    match of_drain {
        // A retirement's next step waits for its record.
        _ if !unrecorded && !detaching && state.retirement().is_none() && !patch.changes_marks() => {
            Lane::Background.into()
        }
        priority if priority.lane == Lane::Urgent => Priority { lane: Lane::Mark, ..priority },
        _ if patch.unschedulable == Some(true) && !state.record().any_at(Stage::Open) && state.is_doomed() => {
            Lane::Mark.into()
        }
        _ => Lane::Patient.into(),
    }
}

/// Whether the node is to be cordoned ahead of its drain; none until the planner has spoken.
fn wants_early_cordon(state: &NodeState) -> Option<bool> {
    if state.retirement().is_none() || !state.config().policies {
        return Some(false);
    }
    Some(matches!(state.directive()?, Directive::Queue | Directive::Proceed(RetirementSpec { early_cordon: true, .. })))
}
