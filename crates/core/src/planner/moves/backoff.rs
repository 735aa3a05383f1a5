//! Passing over the groups that have lately been short of capacity, or let a move down.

use std::time::Duration;

use jiff::{Timestamp, TimestampRound, Unit};

use crate::{TimeExt, planner::draft::Draft};

const AFTER_SHORTAGE: Duration = Duration::from_mins(30);
/// After a failed move. Each in a row makes it four times as long, so that a wrong template costs few launches.
const FIRST_PAUSE: Duration = Duration::from_hours(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(7 * 24);

pub fn remember(draft: &mut Draft<'_>) {
    let (view, status) = (draft.view, &draft.view.policy.status);
    // An edit is how someone who has mended a group asks for another try.
    let starts_over =
        view.spec.replacing_with_cheaper().is_none() || view.policy.generation != status.observed_generation;
    let is_lost = |instance| view.member(instance).is_none_or(|old| old.doomed || old.lifecycle.is_leaving());
    for group in &view.groups {
        let memory = &mut draft.memory[group.at];
        memory.passed_over = None;
        memory.passed_over_until.take_if(|until| starts_over || *until <= view.now);
        memory.failed_moves.take_if(|_| starts_over);
        if view.spec.replacing_with_cheaper().is_none() {
            continue;
        }
        let was_moving = |token: &String| status.launches.iter().any(|it| it.token == *token && it.is_moving());
        let mut ended = draft.launches.iter().filter(|it| it.request.group == group.name && !it.is_moving());
        let pause = match ended.find(|launch| was_moving(&launch.token)) {
            Some(launch) if launch.progress.remaining.is_empty() => {
                memory.failed_moves = None;
                None
            }
            // The loss of an old node says nothing about this group, nor does a move that a pause has kept waiting.
            Some(launch) if view.timing.pause.is_some() || launch.progress.remaining.iter().any(is_lost) => None,
            Some(_) => {
                let before = memory.failed_moves.unwrap_or_default();
                memory.failed_moves = Some(before.saturating_add(1));
                Some(FIRST_PAUSE.saturating_mul(4_u32.saturating_pow(before)).min(LONGEST_PAUSE))
            }
            None => group.is_short().then_some(AFTER_SHORTAGE),
        };
        memory.passed_over_until = memory.passed_over_until.max(pause.map(|pause| to_minute(view.now.plus(pause))));
    }
}

/// So that a shortage does not change the status at every pass.
fn to_minute(time: Timestamp) -> Timestamp {
    time.round(TimestampRound::new().smallest(Unit::Minute).mode(jiff::RoundMode::Ceil)).unwrap_or(time)
}
