//! Replacing nodes with a cheaper one.
//!
//! A move is a launch in the ledger, and then an ordinary `Underutilized` removal. A template only proposes it: the real
//! node decides, and is removed in its turn if it does not suit. One is made at a time in the whole cluster.

mod backoff;
mod destinations;
mod launch_types;
mod progress;
mod start;

use super::{
    Plan,
    draft::Draft,
    methods::Usage,
    note::StatusReason,
    spare::{NOT_COVERED, protection},
};
use crate::policy::LaunchStatus;

/// Whether one of the policy's launches has a node to offer, or soon will.
pub(super) fn is_under_way(draft: &Draft<'_>) -> bool {
    let view = draft.view;
    draft.launches.iter().any(|launch| launch.is_moving() && !launch.is_late(view.terms.ready_timeout.0, view.now))
}

/// Runs after the methods, whose removals and rolls come first.
pub(super) fn advance(draft: &mut Draft<'_>, usage: &mut Usage, plan: &mut Plan) {
    if let Some(at) = draft.launches.iter().position(LaunchStatus::is_moving) {
        draft.launches[at] = progress::follow(draft, draft.launches[at].clone(), usage, plan);
    }
    note_stranded(draft);
    backoff::remember(draft);
    let Some(terms) = draft.view.spec.replacing_with_cheaper() else { return };
    let request = start::request(draft, terms, plan);
    start::begin(draft, terms, &request, usage);
    plan.inquiry.get_or_insert_default().moves.insert(draft.view.policy.name.clone(), request);
}

/// The instances of failed moves that vacate may not remove.
fn note_stranded(draft: &mut Draft<'_>) {
    for member in draft.view.members().filter(|it| it.is_unsuitable() && !it.lifecycle.is_leaving()) {
        let why = protection(member).or((!member.covered && member.facts.is_some()).then_some(NOT_COVERED));
        let message =
            why.map(|why| format!("{} was launched for a move that failed, and stays since {why}", member.name()));
        draft.notes.stranded.extend(message.map(|message| (StatusReason::FailedMove, message)));
    }
}
