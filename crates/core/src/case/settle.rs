//! The post-drain step: reasons are settled once their hooks are answered, and messages once their reasons are.

use std::mem;

use super::{Case, Disposition, Effect, Report, Ticket, effects::Effects};
use crate::{InstanceEvent, Outcome, Stage};

impl Case {
    pub(super) fn settle_reasons(&mut self, drained: bool, out: &mut Effects) {
        if !drained || !self.record.any_at(Stage::Open) {
            return;
        }
        for at in 0..self.record.reasons.len() {
            let reason = &self.record.reasons[at];
            if reason.stage == Stage::Open && (self.config.dry_run || !self.owes_hook(reason)) {
                self.record.reasons[at].enter(Stage::Settled, out.now);
            }
        }
        if !self.record.any_at(Stage::Open) {
            out.report(Report::Settled);
            out.again();
        }
    }

    pub(super) fn settle_messages(&mut self, out: &mut Effects) {
        for (ticket, event) in mem::take(&mut self.held) {
            match self.disposition(&event) {
                Some(disposition) => self.settle(Some(ticket), disposition, out),
                None => self.held.push((ticket, event)),
            }
        }
    }

    fn disposition(&self, event: &InstanceEvent) -> Option<Disposition> {
        let reported = |outcome| self.record.reported.contains(&outcome);
        match self.record.find(event).map(|reason| reason.stage) {
            _ if self.config.dry_run => Some(Disposition::DryRun),
            Some(Stage::Open) => None,
            Some(Stage::Settled) if reported(Outcome::Drained) => Some(Disposition::Drained),
            Some(Stage::Settled) if reported(Outcome::Cordoned) => Some(Disposition::Cordoned),
            Some(Stage::Settled) if reported(Outcome::Missed) => Some(Disposition::Lost),
            Some(Stage::Settled | Stage::Scheduled) if self.nodes.newest().is_none() => Some(Disposition::NoNode),
            Some(Stage::Settled) => Some(Disposition::Drained),
            // Until the Node has it, the message is the only copy of this news.
            Some(Stage::Scheduled) => self.is_written().then_some(Disposition::Scheduled),
            Some(Stage::Ended) | None => self.is_written().then_some(Disposition::Over),
        }
    }

    pub(super) fn settle(&self, ticket: Option<Ticket>, disposition: Disposition, out: &mut Effects) {
        if let Some(ticket) = ticket {
            out.emit(Effect::Settle(ticket, if self.config.dry_run { Disposition::DryRun } else { disposition }));
        }
    }
}
