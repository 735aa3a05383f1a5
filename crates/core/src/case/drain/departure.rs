//! How one pod goes: it is waited for if protected, replaced first if it asks to be, evicted, and as a last resort
//! deleted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Conditions, Survey, surge::Surge};
use crate::{
    Pod, TimeExt,
    case::{
        DrainRequest, Effect, Eviction, Lane, Priority, Report,
        turn::{Attempt, Turn},
    },
    excerpt,
};

/// A controller that ignores cordons puts each evicted pod straight back. After this many rounds its pods stay.
pub(super) const MAX_ROUNDS: u8 = 3;
/// So many failures in a row are more than a passing overload, and worth telling.
const PERSISTENT: u32 = 4;
/// This long after a deadline there is no clean stop left to save, and an instance that only slept may be back.
const TOO_LATE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Departure {
    pub round: u8,
    pub surge: Surge,
    eviction: Attempt,
    /// The last answer to its eviction or deletion.
    answer: Option<Eviction>,
    /// A budget has refused its eviction.
    budgeted: bool,
    deletion: Attempt,
}

impl Departure {
    /// `last_round` is that of the pod's controller, if pods of it have left already.
    pub fn new(pod: &Arc<Pod>, last_round: Option<u8>, turn: &mut Turn) -> Self {
        let round = last_round.unwrap_or_default() + 1;
        if round > MAX_ROUNDS {
            turn.report(Report::Abandoned(Arc::clone(pod)));
        }
        Self { round, ..Self::default() }
    }

    pub fn answered(&mut self, answer: Eviction) {
        if matches!(answer, Eviction::Budget(_) | Eviction::Failed(_)) {
            self.eviction.failed();
        }
        self.budgeted |= matches!(answer, Eviction::Budget(_));
        if !self.is_going() {
            self.answer = Some(answer);
        }
    }

    pub fn stopped(&mut self, answer: Eviction) {
        if matches!(answer, Eviction::Accepted | Eviction::Gone) {
            self.answer = Some(answer);
        } else {
            self.deletion.failed();
        }
    }

    pub fn awaits_first_answer(&self) -> bool {
        self.answer.is_none() && self.eviction.is_in_flight()
    }

    fn is_going(&self) -> bool {
        matches!(self.answer, Some(Eviction::Accepted | Eviction::Gone))
    }

    pub fn advance(&mut self, pod: &Arc<Pod>, conditions: &Conditions<'_>, survey: &mut Survey, turn: &mut Turn) {
        if self.round > MAX_ROUNDS {
            return;
        }
        // Waiting for a pod only makes sense while it can be running.
        if !self.is_going() && !conditions.unreachable {
            if conditions.is_last_call(pod, turn) {
                self.surge.give_up(pod, "the deadline is near", turn);
            } else if is_protected(pod, conditions, survey, turn)
                || self.surge.holds_back(pod, conditions, survey, turn)
            {
                return;
            }
        }
        match &self.answer {
            Some(Eviction::Budget(why)) => survey.block(format!("pod {pod}: {}", excerpt(why, 200)), true),
            Some(Eviction::Failed(failure)) if failure.is_refusal() || self.eviction.failures() >= PERSISTENT => {
                survey.block(format!("pod {pod}: {}", excerpt(&failure.message, 200)), failure.is_refusal());
            }
            _ => survey.leaving.push(Arc::clone(pod)),
        }
        self.evict(pod, conditions, turn);
    }

    pub fn evict(&mut self, pod: &Arc<Pod>, conditions: &Conditions<'_>, turn: &mut Turn) {
        if self.is_going() {
            return;
        }
        if self.eviction.start(turn) {
            let lane = if self.budgeted { conditions.priority.lane.max(Lane::Retry) } else { conditions.priority.lane };
            let request = DrainRequest::Evict(Arc::clone(pod), conditions.config.pod_grace);
            turn.emit(Effect::Drain(request, Priority { lane, ..conditions.priority }));
        }
        // The budget is about to be broken by the instance's loss. All that can be saved is the pod's clean stop.
        if let Some(loss) = conditions.stop_by.filter(|_| self.budgeted)
            && conditions.is_due_by(Some(loss), pod, turn)
            && turn.now < loss.at.plus(TOO_LATE)
            && self.deletion.start(turn)
        {
            // Zero would remove the pod without waiting for its containers.
            let grace = conditions.grace(pod).min(loss.time_left(turn.now)).max(Duration::from_secs(1));
            turn.emit(Effect::Drain(DrainRequest::Stop(Arc::clone(pod), grace), conditions.priority));
        }
    }
}

fn is_protected(pod: &Pod, conditions: &Conditions<'_>, survey: &mut Survey, turn: &mut Turn) -> bool {
    let can_wait = conditions.priority.lane == Lane::Patient && !pod.finished;
    let Some((protection, limit)) = pod.protection.as_ref().zip(conditions.protection_limit).filter(|_| can_wait)
    else {
        return false;
    };
    let until = protection.until.min(conditions.began.plus(limit));
    let end = Some(until).filter(|until| *until < Timestamp::MAX);
    let protected = end.is_none_or(|end| !turn.due(end));
    if protected {
        let end = end.map(|end| format!(" until {end:.0} at most")).unwrap_or_default();
        survey.block(format!("pod {pod}, protected by {}{end}", protection.annotation), true);
    }
    protected
}
