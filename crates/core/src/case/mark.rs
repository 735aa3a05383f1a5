//! Keeping the Node's marks and record as the case wants them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Case, Effect, Lane, Priority, Report, Step,
    drain::Drain,
    turn::{Attempt, Turn},
};
use crate::{Answer, Node, Outcome, Patch, Record, Stage, TimeExt, marks::Marks};

const BOOKKEEPING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Writer {
    attempt: Attempt,
    /// The lane of the unanswered patch, and the Node that it was worked out from.
    sent: Option<(Lane, Arc<Node>)>,
    /// A patch was refused, perhaps by a policy on taints or labels. A cordon is enough to drain.
    cordon_alone: bool,
    last_bookkeeping: Timestamp,
    pub error: Option<String>,
}

/// What a change to the Node's record means to people, whoever wrote it.
pub(super) fn news(before: &Node, after: &Node) -> Option<Report> {
    let holds = |node: &Node| node.stored.record().is_some_and(Record::holds);
    match (holds(before), holds(after)) {
        (false, true) => Some(Report::Marked),
        (true, false) => Some(Report::Outcome(Outcome::Restored, None)),
        _ => None,
    }
}

impl Case {
    pub(super) fn mark(&mut self, turn: &mut Turn) {
        let Some(patch) = self.patch() else { return };
        let priority = self.patch_priority(&patch, turn);
        // A patch that waits at the back of the queue must not hold up a more pressing one.
        let overtakes = self.writer.sent.as_ref().is_some_and(|(lane, _)| priority.lane < *lane);
        // Two processes that disagree, as in a rolling update, must not take turns at full speed. They come to
        // agree on outcomes, and one that is not recorded would be announced again.
        let has_outcomes = patch.base.stored.record().is_none_or(|stored| stored.reported == self.record.reported);
        let bookkeeping = priority.lane == Lane::Background && has_outcomes;
        if bookkeeping && !turn.due(self.writer.last_bookkeeping.plus(BOOKKEEPING_INTERVAL)) {
            return;
        }
        if overtakes || self.writer.attempt.start(turn) {
            self.writer.last_bookkeeping = if bookkeeping { turn.now } else { self.writer.last_bookkeeping };
            self.writer.sent = Some((priority.lane, Arc::clone(&patch.base)));
            turn.emit(Effect::Patch(patch, priority));
        }
    }

    pub(super) fn patched(&mut self, answer: Answer<Option<Arc<Node>>>, now: Timestamp) {
        let Some((_, base)) = self.writer.sent.take() else { return };
        match answer {
            Ok(node) => {
                self.writer.attempt.succeeded();
                self.writer.error = None;
                match node {
                    // Versions are not compared here: after a restore of etcd they run backwards.
                    Some(node) if self.node.as_ref() == Some(&base) => self.adopt_node(&node, now),
                    Some(node) if self.node.is_some() => self.see_node(&node, now),
                    Some(_) => {}
                    None => self.lose_node(&base.uid),
                }
                self.writer.cordon_alone &= self.record.holds();
            }
            Err(failure) => {
                self.writer.cordon_alone |= failure.is_refusal();
                if self.writer.attempt.failed() {
                    self.reports.push(Report::Failed(Step::Mark, failure.message.clone()));
                }
                self.writer.error = Some(failure.message);
            }
        }
    }

    /// Whether the Node is cordoned, with a record from which a new process would carry on.
    pub(super) fn is_marked(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.unschedulable && node.stored.record().is_some_and(Record::holds))
    }

    /// Whether the Node has all that it should.
    pub(super) fn is_written(&self) -> bool {
        self.config.dry_run || self.patch().is_none()
    }

    fn patch(&self) -> Option<Patch> {
        let node = self.node.as_ref()?;
        let out_of_service = match self.resolver.live_state() {
            _ if !self.config.out_of_service_taint => Some(false),
            Some((state, _)) => Some(state.is_off()),
            None => node.is_ready().then_some(false),
        };
        let marks = Marks::called_for(&self.record, &self.config, out_of_service, self.writer.cordon_alone);
        let marks = marks.with_early_cordon(self.wants_early_cordon());
        Patch::towards(node, &marks, self.record.clone())
    }

    fn patch_priority(&self, patch: &Patch, turn: &mut Turn) -> Priority {
        let stored = patch.base.stored.record();
        let unrecorded = self.record.at(Stage::Open).any(|reason| {
            stored.and_then(|stored| stored.find(&reason.event)).is_none_or(|stored| stored.stage != Stage::Open)
        });
        let detaching = self.record.detached_pods && stored.is_none_or(|stored| !stored.detached_pods);
        match self.priority(turn) {
            // The controller leaves only once its successor can read all this, and a storm leaves no idle moment.
            _ if self.drain.as_ref().is_some_and(Drain::hosts_controller) => Lane::Mark.into(),
            // A retirement's next step waits for its record.
            _ if !unrecorded && !detaching && self.retirement().is_none() && !patch.changes_marks() => {
                Lane::Background.into()
            }
            priority if priority.lane == Lane::Urgent => Priority { lane: Lane::Mark, ..priority },
            _ => Lane::Patient.into(),
        }
    }
}
