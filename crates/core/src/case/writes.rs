//! How the writes to one Node have gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::protocol::{Effects, Report, Step};
use crate::{
    Failure, Node, Record, TimeExt,
    effects::Retry,
    model::{marks::Part, record::Changes},
};

const BOOKKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// How long a doomed node's drain waits for the answer to its cordon.
const SLOW: Duration = Duration::from_secs(5);
/// The longest pause before a refused mark that no drain needs is tried again.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Writes {
    /// The marks that are vacate's.
    changes: Changes,
    /// By part; none for the whole patch.
    retries: BTreeMap<Option<Part>, Retry>,
    /// Those of them whose last answer was a refusal. Once the whole is, the parts go singly.
    refused: BTreeSet<Option<Part>>,
    /// When the Node was first sent a cordon or a record that it still lacks.
    unmarked_since: Option<Timestamp>,
    last_bookkeeping: Timestamp,
    error: Option<String>,
}

impl Writes {
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn forget_lifted(&mut self, node: &Node) {
        node.forget_lifted(&mut self.changes);
    }

    /// Goes by the Node's record, unless that is only old because it cannot be written.
    pub fn read_changes(&mut self, stored: &Record, is_new: bool) {
        if is_new || !self.is_refused(Some(Part::Record)) {
            self.changes.clone_from(&stored.changes);
        }
    }

    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub fn is_refused(&self, part: Option<Part>) -> bool {
        self.refused.contains(&part)
    }

    pub fn failures(&self, part: Option<Part>) -> Option<u32> {
        self.retries.get(&part).map(Retry::failures)
    }

    pub fn is_slow(&self, out: &mut Effects) -> bool {
        self.unmarked_since.is_some_and(|since| out.due(since.plus(SLOW)))
    }

    /// Whether to send this part now.
    pub fn start(&mut self, part: Option<Part>, is_bookkeeping: bool, is_marked: bool, out: &mut Effects) -> bool {
        let starts = (!is_bookkeeping || out.due(self.last_bookkeeping.plus(BOOKKEEPING_INTERVAL)))
            && self.retries.entry(part).or_default().restart(out);
        if starts {
            self.last_bookkeeping = if is_bookkeeping { out.now } else { self.last_bookkeeping };
            self.unmarked_since = self.unmarked_since.or(Some(out.now)).filter(|_| !is_marked);
        }
        starts
    }

    /// `unrecorded` are the marks that are now vacate's, if the patch left out the record that would say so.
    pub fn succeeded(&mut self, part: Option<Part>, unrecorded: Option<Changes>, node: &Node) {
        self.retries.remove(&part);
        self.refused.remove(&part);
        if let Some(changes) = unrecorded {
            self.changes = changes;
        }
        self.unmarked_since.take_if(|_| node.unschedulable);
        self.error.take_if(|_| part.is_none());
    }

    /// Returns the report of the first failure in a row.
    pub fn failed(&mut self, part: Option<Part>, failure: Failure) -> Option<Report> {
        let retry = self.retries.entry(part).or_default();
        if part > Some(Part::Record) && failure.is_refusal() {
            retry.failed_up_to(REFUSED_PAUSE);
        } else {
            retry.failed();
        }
        self.refused.extend(failure.is_refusal().then_some(part));
        let report = self.error.is_none().then(|| Report::Failed(Step::Mark, failure.message.clone()));
        if part <= Some(Part::Cordon) || self.error.is_none() {
            self.error = Some(failure.message);
        }
        report
    }

    pub fn forget_failures(&mut self) {
        (self.retries, self.refused, self.error) = Default::default();
    }
}
