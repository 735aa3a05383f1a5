//! How one pod goes: it is waited for if protected, replaced first if it asks to be, held if it has no place, evicted,
//! and as a last resort deleted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{DrainOptions, DrainStatus, room::RoomWait, surge::Surge};
use crate::{
    Pod, TimeExt,
    case::{DrainRequest, Effect, Eviction, Lane, Priority, protocol::Effects},
    effects::Retry,
    excerpt,
};

/// A controller that ignores cordons puts each evicted pod straight back. After this many rounds its pods stay.
pub(super) const MAX_ROUNDS: u8 = 3;
/// So many failures in a row are more than a passing overload, and worth telling.
const PERSISTENT: u32 = 4;
/// This long after a deadline there is no clean stop left to save, and an instance that only slept may be back.
const TOO_LATE: Duration = Duration::from_secs(30);
/// A pod that still shows as running this long after its eviction was granted is evicted again.
const TAKES_EFFECT: Duration = Duration::from_secs(5);
/// An eviction that has got no usable answer in this long is as good as refused.
const STALLED: Duration = Duration::from_secs(10);
/// The longest pause between refused evictions, while the drain can wait.
const PATIENT_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct PodEviction {
    pub round: u8,
    pub surge: Surge,
    /// Its node's watch is down.
    pub unwatched: bool,
    eviction: Retry,
    first_asked: Option<Timestamp>,
    /// The last answer to its eviction or deletion.
    answer: Option<Eviction>,
    /// When the answer last was that the pod is going or gone.
    granted: Option<Timestamp>,
    /// A budget or a webhook has refused its eviction.
    budgeted: bool,
    deletion: Retry,
}

impl PodEviction {
    /// `last_round` is that of the pod's controller, if pods of it have left already.
    pub fn after(last_round: Option<u8>) -> Self {
        Self { round: last_round.unwrap_or_default().saturating_add(1), ..Self::default() }
    }

    /// Returns whether the answer is news that the pod was evicted.
    pub fn answered(&mut self, answer: Eviction, lane: Lane, now: Timestamp) -> bool {
        let is_news = answer == Eviction::Accepted && self.granted.is_none();
        match &answer {
            Eviction::Accepted | Eviction::Gone => {
                self.eviction.succeeded();
                self.granted = Some(now);
            }
            Eviction::Budget(_) if lane == Lane::Patient => drop(self.eviction.failed_up_to(PATIENT_PAUSE)),
            Eviction::Budget(_) | Eviction::Failed(_) => drop(self.eviction.failed()),
        }
        self.budgeted |= matches!(answer, Eviction::Budget(_));
        if self.granted.is_none_or(|granted| granted == now || now >= granted.plus(TAKES_EFFECT)) {
            self.answer = Some(answer);
        }
        is_news
    }

    pub fn stopped(&mut self, answer: Eviction, now: Timestamp) {
        if matches!(answer, Eviction::Accepted | Eviction::Gone) {
            (self.answer, self.granted) = (Some(answer), Some(now));
        } else {
            self.deletion.failed();
        }
    }

    pub fn awaits_first_answer(&self) -> bool {
        self.answer.is_none() && self.eviction.is_in_flight()
    }

    pub fn advance(
        &mut self,
        pod: &Arc<Pod>,
        room: &mut RoomWait,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        // Waiting for a pod only makes sense while it can be running.
        if self.granted.is_none() && !options.is_unreachable(pod) {
            if options.is_last_call(pod, out) {
                self.surge.give_up(pod, "the deadline is near", out);
                room.give_up(pod, out);
                // The eviction waits for nothing, and may well pass as it is.
                if self.budgeted {
                    self.surge.undo(pod, options.priority, out);
                }
            } else if is_protected(pod, options, status, out) || self.surge.delays_eviction(pod, options, status, out) {
                return;
            } else if self.surge.undo(pod, options.priority, out) {
                return status.leaving.push(Arc::clone(pod));
            } else if room.holds(pod, options, status, out) {
                return;
            }
        }
        match &self.answer {
            Some(Eviction::Budget(why)) => status.block(Some(pod), format!("pod {pod}: {}", excerpt(why, 200)), true),
            Some(Eviction::Failed(failure)) if failure.is_refusal() || self.eviction.failures() >= PERSISTENT => {
                status.block(Some(pod), format!("pod {pod}: {}", excerpt(&failure.message, 200)), failure.is_refusal());
            }
            _ => status.leaving.push(Arc::clone(pod)),
        }
        self.evict(pod, options, out);
        if self.deletion.is_in_flight() {
            status.stopping.push(Arc::clone(pod));
        } else if self.eviction.is_in_flight() {
            status.evicting.push(Arc::clone(pod));
        }
    }

    pub fn evict(&mut self, pod: &Arc<Pod>, options: &DrainOptions<'_>, out: &mut Effects) {
        if self.granted.is_some_and(|granted| !out.due(granted.plus(TAKES_EFFECT))) {
            return;
        }
        if self.eviction.start(out) {
            let lane = match options.priority.lane {
                lane if !self.budgeted && self.granted.is_none() => lane,
                Lane::Patient => Lane::Background,
                _ => Lane::Retry,
            };
            let in_doubt = self.unwatched || self.granted.is_some();
            let request = if in_doubt { DrainRequest::ReadAndEvict } else { DrainRequest::Evict };
            let request = request(Arc::clone(pod), options.config().pod_grace);
            out.emit(Effect::Drain(request, Priority { lane, ..options.priority }));
        }
        let first_asked = *self.first_asked.get_or_insert(out.now);
        let unanswered = match &self.answer {
            Some(Eviction::Failed(failure)) => !failure.is_refusal(),
            answer => answer.is_none(),
        };
        // The budget is about to be broken by the instance's loss. All that can be saved is the pod's clean stop.
        if let Some(loss) = options.stop_by
            && (self.budgeted || (unanswered && out.due(first_asked.plus(STALLED))))
            && options.is_due_by(Some(loss), pod, out)
            && out.now < loss.at.plus(TOO_LATE)
            && self.deletion.start(out)
        {
            // Zero would remove the pod without waiting for its containers.
            let grace = options.grace(pod).min(loss.time_left(out.now)).max(Duration::from_secs(1));
            out.emit(Effect::Drain(DrainRequest::Stop(Arc::clone(pod), grace), options.priority));
        }
    }
}

fn is_protected(pod: &Arc<Pod>, options: &DrainOptions<'_>, status: &mut DrainStatus, out: &mut Effects) -> bool {
    let can_wait = options.priority.lane == Lane::Patient;
    let Some((protection, limit)) = pod.protection.as_ref().zip(options.protection_limit).filter(|_| can_wait) else {
        return false;
    };
    let until = protection.until.min(options.began().plus(limit));
    let end = Some(until).filter(|until| *until < Timestamp::MAX);
    let protected = end.is_none_or(|end| !out.due(end));
    if protected {
        let end = end.map(|end| format!(" until {end:.0} at most")).unwrap_or_default();
        status.block(Some(pod), format!("pod {pod}, protected by {}{end}", protection.annotation), true);
    }
    protected
}
