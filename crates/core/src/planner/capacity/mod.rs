//! A policy's `capacity`: what its groups lack, what is launched to make up for it, and what is on its way.

mod conditions;
mod fallback;
pub(super) mod ledger;
mod returns;
mod shortfall;
pub(super) mod templates;
mod upcoming;

use super::{Plan, draft::Draft};
use crate::policy::{LaunchPurpose, Mode, launch::LaunchState};

/// Runs after the methods, since an instance that they put in Standby is one more that its group lacks.
pub(super) fn provide(draft: &mut Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    let is_on = view.spec.capacity.is_some()
        || view.policy.status.launches.iter().any(|launch| launch.request.purpose != LaunchPurpose::Consolidation);
    shortfall::track(draft, is_on);
    if is_on {
        fallback::admit(draft);
        returns::admit(draft);
        conditions::note(draft);
    }
    let is_starting = draft.launches.iter().any(|launch| launch.state() < LaunchState::Ready || launch.is_moving());
    plan.awaits_capacity |= is_starting || draft.memory.iter().any(|group| group.short_since.is_some());
    if view.mode == Mode::Act {
        let goes_on = |purpose| view.timing.pause.is_none() || purpose == LaunchPurpose::Fallback;
        let due = draft.launches.iter().filter(|launch| launch.is_unanswered() && goes_on(launch.request.purpose));
        plan.launches.extend(due.cloned());
    }
    if let Some(upcoming) = &mut plan.upcoming {
        upcoming.sources.extend(upcoming::sources(draft));
    }
}
