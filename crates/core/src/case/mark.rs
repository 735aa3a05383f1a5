//! Keeping each Node's marks and record as the case wants them.
//!
//! They go in one patch. If that is refused, they go part by part, so that whatever can be written is.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Case, Effect, Lane, Priority, Report, Step,
    drain::Drain,
    effects::{Effects, Retry},
    nodes::Entry,
};
use crate::{
    CallResult, Node, Outcome, Patch, Record, Stage, TimeExt,
    model::{
        marks::{Marks, Part},
        record::Changes,
    },
};

const BOOKKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// How long a doomed node's drain waits for the answer to its cordon.
const SLOW: Duration = Duration::from_secs(5);
/// The longest pause before a refused mark that no drain needs is tried again.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);

/// The writes to one Node.
#[derive(Debug, Default)]
pub(super) struct Writer {
    /// The marks that are vacate's.
    pub changes: Changes,
    /// By part; none for the whole patch.
    attempts: BTreeMap<Option<Part>, Retry>,
    /// Those of them whose last answer was a refusal. Once the whole is, the parts go singly.
    refused: BTreeSet<Option<Part>>,
    /// When the Node was first sent a cordon or a record that it still lacks.
    unmarked_since: Option<Timestamp>,
    last_bookkeeping: Timestamp,
    pub error: Option<String>,
}

#[derive(Debug)]
pub(super) struct Sent {
    lane: Lane,
    /// The Node that the patch was worked out from.
    base: Arc<Node>,
    part: Option<Part>,
    /// The marks that will be vacate's, if the patch leaves out the record that would say so.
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

/// What a change to the Node's record means to people, whoever wrote it.
pub(super) fn news(before: &Node, after: &Node) -> Option<Report> {
    let marked =
        |node: &Node| node.stored.record().filter(|record| record.keeps_cordoned()).map(|record| record.marked);
    match (marked(before), marked(after)) {
        (Some(_), None) => Some(Report::Outcome(Outcome::Restored, None)),
        (before, after) => (after > before).then_some(Report::Marked),
    }
}

impl Writer {
    pub fn is_refused(&self, part: Part) -> bool {
        self.refused.contains(&Some(part))
    }
}

impl Case {
    pub(super) fn mark(&mut self, out: &mut Effects) {
        let mut due = Vec::new();
        // The oldest first, since its record is the one that a new process is sure to read.
        for entry in self.nodes.registered().rev() {
            for (part, patch) in self.patches(entry) {
                let failures = entry.writer.attempts.get(&part).map(Retry::failures);
                due.push((self.patch_priority(&patch, out), failures, self.is_marked(entry), part, patch));
            }
        }
        // One that keeps failing must not keep the others from being tried.
        due.sort_by_key(|(priority, failures, ..)| (priority.lane, *failures));
        let doomed = self.is_doomed();
        for (priority, _, marked, part, mut patch) in due {
            // A patch that waits at the back of the queue must not hold up a more pressing one.
            if self.sent.as_ref().is_some_and(|sent| sent.lane <= priority.lane) {
                return;
            }
            let Some(Entry { writer, .. }) = self.nodes.get_mut(&patch.base.uid) else { continue };
            // Two processes that disagree, as in a rolling update, must not take turns at full speed. They come to
            // agree on outcomes, and one that is not recorded would be announced again.
            let stored = patch.base.stored.record();
            let bookkeeping = priority.lane == Lane::Background
                && stored.is_none_or(|stored| stored.reported == self.record.reported);
            if (bookkeeping && !out.due(writer.last_bookkeeping.plus(BOOKKEEPING_INTERVAL)))
                || !writer.attempts.entry(part).or_default().restart(out)
            {
                continue;
            }
            writer.last_bookkeeping = if bookkeeping { out.now } else { writer.last_bookkeeping };
            writer.unmarked_since = writer.unmarked_since.or(Some(out.now)).filter(|_| !marked);
            // No later process can lift a mark that is not recorded, which only a doomed node can afford.
            let without_record = doomed && part != Some(Part::Record) && writer.is_refused(Part::Record);
            let record = without_record.then(|| std::mem::replace(&mut patch.record, stored.cloned())).flatten();
            let (base, unrecorded) = (Arc::clone(&patch.base), record.map(|record| record.changes));
            self.sent = Some(Sent { lane: priority.lane, base, part, unrecorded });
            out.emit(Effect::Patch(patch, priority));
        }
    }

    pub(super) fn patched(&mut self, answer: CallResult<Option<Arc<Node>>>, now: Timestamp) {
        let Some(Sent { base, part, unrecorded, .. }) = self.sent.take() else { return };
        let Some(Entry { node: known, writer, .. }) = self.nodes.get_mut(&base.uid) else { return };
        match answer {
            Ok(None) => self.lose_node(&base.uid, now),
            Ok(Some(node)) => {
                writer.attempts.remove(&part);
                writer.refused.remove(&part);
                if let Some(changes) = unrecorded {
                    writer.changes = changes;
                }
                writer.unmarked_since.take_if(|_| node.unschedulable);
                writer.error.take_if(|_| part.is_none());
                // Versions are not compared here: after a restore of etcd they run backwards.
                if *known == base {
                    self.adopt_node(&node, now);
                } else {
                    self.see_node(&node, now);
                }
                if self.nodes.named(&base.name).is_some_and(|entry| self.patch(entry, None).is_none())
                    && let Some(Entry { writer, .. }) = self.nodes.get_mut(&base.uid)
                {
                    (writer.attempts, writer.refused, writer.error) = Default::default();
                }
            }
            Err(failure) => {
                let attempt = writer.attempts.entry(part).or_default();
                if part > Some(Part::Record) && failure.is_refusal() {
                    attempt.failed_up_to(REFUSED_PAUSE);
                } else {
                    attempt.failed();
                }
                writer.refused.extend(failure.is_refusal().then_some(part));
                if writer.error.is_none() {
                    self.reports.push(Report::Failed(Step::Mark, failure.message.clone()));
                }
                if part <= Some(Part::Cordon) || writer.error.is_none() {
                    writer.error = Some(failure.message);
                }
            }
        }
    }

    /// The state of the cordon on the Node where it is worst.
    pub(super) fn cordon(&self, out: &mut Effects) -> Cordon {
        let unmarked = self.nodes.registered().filter(|entry| !self.config.dry_run && !self.is_marked(entry));
        let states = unmarked.map(|Entry { node, writer, .. }| {
            let failed = writer.error.is_some();
            match () {
                () if !self.is_doomed() => Cordon::Awaited,
                () if !failed && !writer.unmarked_since.is_some_and(|since| out.due(since.plus(SLOW))) => {
                    Cordon::Awaited
                }
                () if node.unschedulable => Cordon::Done,
                () if failed => Cordon::Failed,
                () => Cordon::Slow,
            }
        });
        states.max().unwrap_or(Cordon::Done)
    }

    /// Whether the Node is cordoned, with a record from which a new process would carry on.
    fn is_marked(&self, Entry { node, .. }: &Entry) -> bool {
        node.unschedulable && self.own_record(node).is_some_and(Record::keeps_cordoned)
    }

    /// Whether the Nodes have all that they should, but for refused marks that nothing waits for.
    pub(super) fn is_written(&self) -> bool {
        let adding = self.record.reasons.iter().any(|reason| reason.stage != Stage::Ended);
        let is_written = |entry: &Entry| {
            let optional =
                |part: Part| entry.writer.is_refused(part) && (self.is_doomed() || (adding && part > Part::Record));
            self.patches(entry).all(|(part, _)| part.is_some_and(optional))
        };
        self.config.dry_run || self.nodes.registered().all(is_written)
    }

    fn patches(&self, entry: &Entry) -> impl Iterator<Item = (Option<Part>, Patch)> {
        let parts = if entry.writer.refused.contains(&None) { Part::ALL.map(Some).to_vec() } else { vec![None] };
        let patches = parts.into_iter().filter_map(|part| Some((part, self.patch(entry, part)?)));
        patches.filter(|(part, patch)| matches!(part, None | Some(Part::Record)) || patch.changes_marks())
    }

    fn patch(&self, Entry { node, writer, .. }: &Entry, only: Option<Part>) -> Option<Patch> {
        // A record that was not believed may still be true, and is not erased for nothing.
        let taken_over = |stored: &Record| stored.provider_instance.as_ref() == Some(&self.record.instance);
        let unread = |stored: &Record| {
            !self.is_trusted(node)
                && stored.reasons.iter().any(|it| it.stage != Stage::Ended && self.record.find(&it.event).is_none())
        };
        if !self.record.keeps_cordoned()
            && node.stored.record().is_some_and(|stored| taken_over(stored) || unread(stored))
        {
            return None;
        }
        let out_of_service = match self.resolver.live_state() {
            _ if !self.config.out_of_service_taint => Some(false),
            Some((state, _)) => Some(state.is_off()),
            None => node.is_ready().then_some(false),
        };
        let marks = Marks::called_for(&self.record, &self.config, out_of_service)
            .with_early_cordon(self.wants_early_cordon())
            .with_cordon(self.is_doomed());
        let mut record = self.record.clone();
        record.changes.clone_from(&writer.changes);
        record.provider_instance = node.instance().filter(|named| *named != record.instance);
        Patch::towards(node, only.into_iter().fold(marks, Marks::only), record)
    }

    fn patch_priority(&self, patch: &Patch, out: &mut Effects) -> Priority {
        let stored = patch.base.stored.record();
        let unrecorded = self.record.at(Stage::Open).any(|reason| {
            stored.and_then(|stored| stored.find(&reason.event)).is_none_or(|stored| stored.stage != Stage::Open)
        });
        let detaching = self.record.detached_pods && stored.is_none_or(|stored| !stored.detached_pods);
        match self.priority(out) {
            // The controller leaves only once its successor can read all this, and a storm leaves no idle moment.
            _ if self.drain.as_ref().is_some_and(Drain::hosts_controller) => Lane::Mark.into(),
            // A retirement's next step waits for its record.
            _ if !unrecorded && !detaching && self.retirement().is_none() && !patch.changes_marks() => {
                Lane::Background.into()
            }
            priority if priority.lane == Lane::Urgent => Priority { lane: Lane::Mark, ..priority },
            _ if patch.unschedulable == Some(true) && !self.record.any_at(Stage::Open) && self.is_doomed() => {
                Lane::Mark.into()
            }
            _ => Lane::Patient.into(),
        }
    }
}
