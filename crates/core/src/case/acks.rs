//! Messages that wait until their reasons are dealt with.

use super::{
    protocol::{Disposition, Effect, Effects, Ticket},
    state::NodeState,
    writer::is_written,
};
use crate::{InstanceEvent, Outcome, Stage};

#[derive(Debug, Default)]
pub(super) struct Acks {
    waiting: Vec<(Ticket, InstanceEvent)>,
}

impl Acks {
    pub fn add(&mut self, tickets: impl IntoIterator<Item = Ticket>, event: &InstanceEvent) {
        self.waiting.extend(tickets.into_iter().map(|ticket| (ticket, event.clone())));
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn step(&mut self, state: &NodeState, out: &mut Effects) {
        self.waiting.retain(|(ticket, event)| {
            disposition(state, event).map(|disposition| ack(*ticket, disposition, state, out)).is_none()
        });
    }
}

pub(super) fn ack(ticket: Ticket, disposition: Disposition, state: &NodeState, out: &mut Effects) {
    out.emit(Effect::Settle(ticket, if state.config().dry_run { Disposition::DryRun } else { disposition }));
}

fn disposition(state: &NodeState, event: &InstanceEvent) -> Option<Disposition> {
    let reported = |outcome| state.record().reported.contains(&outcome);
    match state.record().find(event).map(|reason| reason.stage) {
        _ if state.config().dry_run => Some(Disposition::DryRun),
        Some(Stage::Open) => None,
        Some(Stage::Settled) if reported(Outcome::Drained) => Some(Disposition::Drained),
        Some(Stage::Settled) if reported(Outcome::Cordoned) => Some(Disposition::Cordoned),
        Some(Stage::Settled) if reported(Outcome::Missed) => Some(Disposition::Lost),
        Some(Stage::Settled | Stage::Scheduled) if state.node().is_none() => Some(Disposition::NoNode),
        Some(Stage::Settled) => Some(Disposition::Drained),
        // Until the Node has it, the message is the only copy of this news.
        Some(Stage::Scheduled) => is_written(state).then_some(Disposition::Scheduled),
        Some(Stage::Ended) | None => is_written(state).then_some(Disposition::Over),
    }
}
