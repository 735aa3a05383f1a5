//! What cases and people are told of a pause.

use jiff::Timestamp;

use super::{
    assess::timing::is_pausable,
    draft::Draft,
    note::{Note, StatusReason},
};
use crate::{
    InstanceId,
    model::text::summary,
    policy::{Directive, Disruption, Mode, Policy},
};

pub(super) fn suspension(policy: &Policy) -> Directive {
    Directive::Suspend(format!("the pause of policy {} to end", policy.name))
}

/// Stops what the statuses list, for when no pass can run. A pause must not wait for Auto Scaling to answer.
pub(super) fn suspensions(policies: &[Policy], now: Timestamp) -> impl Iterator<Item = (InstanceId, Directive)> {
    policies.iter().filter(move |policy| policy.pause(now).is_some()).flat_map(|policy| {
        let stopped = policy.status.in_progress.iter().filter(|disruption| is_pausable(disruption.reason));
        stopped.map(|disruption| (disruption.instance.clone(), suspension(policy)))
    })
}

/// The pause, with what it has stopped and what goes on.
pub(super) fn note(draft: &Draft<'_>) -> Option<Note> {
    let view = draft.view;
    let (reason, mut message) = view.timing.paused()?;
    let real = draft.disruptions.iter().filter(|_| view.mode != Mode::Observe);
    let names = |is_stopped: bool| {
        let name =
            |it: &Disruption| format!("{} ({:?})", it.node.as_deref().unwrap_or(it.instance.as_str()), it.reason);
        real.clone().filter(|it| view.is_stopped(it) == is_stopped).map(name).collect::<Vec<_>>()
    };
    let moves = draft.launches.iter().filter(|launch| launch.is_moving());
    let mut stopped = names(true);
    stopped.extend(moves.map(|it| format!("the move to a node of group {}", it.request.group)));
    for (what, names) in [("stopped", stopped), ("going on", names(false))] {
        message.extend((!names.is_empty()).then(|| format!("; {what}: {}", summary(&names))));
    }
    Some((reason, message))
}

/// The `Paused` condition. It stays once the pause has ended, since time limits count from then.
pub(super) fn condition(policy: &Policy, pause: Option<Note>) -> Option<(&'static str, bool, Note)> {
    let resumed =
        || policy.status.condition("Paused").map(|_| ("Paused", false, (StatusReason::Resumed, String::new())));
    pause.map(|note| ("Paused", true, note)).or_else(resumed)
}
