//! Starting a pod's replacement before the pod goes.
//!
//! The pod is *detached*: it loses its `pod-template-hash` label, so its `ReplicaSet` lets go of it and starts another.
//! Services and budgets select by the Deployment's labels, so they still count it, and `replicas` never changes.
//!
//! The Deployment becomes an owner that is not a controller, since Argo CD prunes an ownerless pod that has its
//! application's label. The extra pod does not count against `maxSurge`, and `minReadySeconds` is not waited for.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{DrainOptions, DrainStatus};
use crate::{
    Pod, TimeExt,
    case::{DrainRequest, Effect, Lane, Priority, Report, SurgeAnswer, SurgeRequest, SurgeVerdict, protocol::Effects},
    effects::Retry,
};

const POLL: Duration = Duration::from_millis(500);
/// Each poll lists pods, so after this many they come less often.
const QUICK_POLLS: u32 = 20;
/// Most pods want no replacement first, and are held no longer than this by failures to find that out.
const INSPECTION_LIMIT: Duration = Duration::from_secs(10);
/// The longest wait when the instance may go at any time.
const BLIND_LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub(super) struct Surge {
    step: Step,
    retry: Retry,
    polls: u32,
    reattach: Retry,
    reattach_answered: bool,
    /// When this drain first considered it.
    began: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Unasked,
    Wanted,
    /// The pod is detached, though the view may not show it yet.
    Detached,
    Over,
    /// No replacement came in time.
    GivenUp,
}

impl Surge {
    /// Whether the pod's eviction is to wait.
    pub fn delays_eviction(
        &mut self,
        pod: &Arc<Pod>,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) -> bool {
        let Some(limit) = options.config().surge_timeout.filter(|_| !self.is_over()) else { return false };
        // One that is not serving has nothing to hand over.
        if pod.detached.is_none() && self.step != Step::Detached && !(pod.ready && pod.replica_set().is_some()) {
            return false;
        }
        let began = *self.began.get_or_insert(out.now);
        let limit = if options.may_go_any_time() { limit.min(BLIND_LIMIT) } else { limit };
        let unknown = self.step == Step::Unasked && pod.detached.is_none();
        let limit = if unknown && self.retry.failures() > 0 { limit.min(INSPECTION_LIMIT) } else { limit };
        if out.due(pod.detached.as_ref().map_or(began, |detached| detached.since.min(began)).plus(limit)) {
            self.give_up(pod, &format!("no replacement was Ready within {}s", limit.as_secs()), out);
            return false;
        }
        let request = match self.step {
            _ if pod.detached.is_some() => Some(SurgeRequest::CheckReplacement),
            Step::Unasked => Some(SurgeRequest::Inspect),
            Step::Wanted if options.may_detach() => Some(SurgeRequest::Detach),
            _ => None,
        };
        if let Some(request) = request.filter(|_| self.retry.start(out)) {
            let polling = request == SurgeRequest::CheckReplacement;
            let lane = if polling { options.priority.lane.max(Lane::Retry) } else { options.priority.lane };
            out.emit(Effect::Drain(
                DrainRequest::Surge(Arc::clone(pod), request),
                Priority { lane, ..options.priority },
            ));
        }
        if unknown {
            status.leaving.push(Arc::clone(pod));
        } else {
            status.found.pod_to_detach = true;
            status.found.awaiting_replacement += 1;
            status.block(Some(pod), format!("pod {pod}: its replacement is not Ready yet"), true);
        }
        true
    }

    /// Waits no longer, and says so if the pod is known to have asked for a replacement.
    pub fn give_up(&mut self, pod: &Arc<Pod>, why: &str, out: &mut Effects) {
        if !self.is_over() && (mem::replace(&mut self.step, Step::GivenUp) != Step::Unasked || pod.detached.is_some()) {
            out.emit(Report::SurgeSkipped(Arc::clone(pod), why.to_owned()));
        }
    }

    fn is_over(&self) -> bool {
        matches!(self.step, Step::Over | Step::GivenUp)
    }

    /// Gives the pod back if no replacement came: a budget allows nothing while none of its pods has a controller.
    /// Returns whether that is still unanswered.
    pub fn undo(&mut self, pod: &Arc<Pod>, priority: Priority, out: &mut Effects) -> bool {
        let needed = self.step == Step::GivenUp && pod.detached.is_some();
        if needed {
            self.reattach(pod, priority, out);
        }
        needed && !self.reattach_answered
    }

    pub fn reattach(&mut self, pod: &Arc<Pod>, priority: Priority, out: &mut Effects) {
        if self.reattach.start(out) {
            out.emit(Effect::Drain(DrainRequest::Surge(Arc::clone(pod), SurgeRequest::Reattach), priority));
        }
    }

    pub fn answered(&mut self, pod: &Arc<Pod>, answer: &SurgeAnswer) -> Option<Report> {
        let (step, report) = match answer {
            SurgeAnswer::Inspected(Ok(SurgeVerdict::Wanted)) => (Step::Wanted, None),
            SurgeAnswer::Inspected(Ok(SurgeVerdict::Impossible(why))) => {
                (Step::Over, Some(Report::SurgeSkipped(Arc::clone(pod), why.clone())))
            }
            SurgeAnswer::Inspected(Ok(SurgeVerdict::NotAsked)) | SurgeAnswer::Replaced(Ok(true)) => (Step::Over, None),
            SurgeAnswer::Detached(Ok(())) => (Step::Detached, Some(Report::Detached(Arc::clone(pod)))),
            SurgeAnswer::Replaced(Ok(false)) => {
                self.polls = self.polls.saturating_add(1);
                self.retry.repeat_after(if self.polls < QUICK_POLLS { POLL } else { POLL * 4 });
                return None;
            }
            SurgeAnswer::Reattached(answer) => {
                self.reattach_answered = true;
                // After a success too: the view will show it, unless it must be done again.
                self.reattach.repeat_after(if answer.is_ok() { POLL * 10 } else { POLL * 2 });
                return None;
            }
            // The permission is optional, and its lack is logged once for all pods.
            SurgeAnswer::Inspected(Err(failure)) if failure.is_refusal() => (Step::Over, None),
            SurgeAnswer::Inspected(Err(failure))
            | SurgeAnswer::Detached(Err(failure))
            | SurgeAnswer::Replaced(Err(failure)) => {
                if !failure.is_refusal() {
                    self.retry.failed();
                    return None;
                }
                (Step::Over, Some(Report::SurgeSkipped(Arc::clone(pod), failure.message.clone())))
            }
        };
        self.retry.succeeded();
        if !self.is_over() {
            self.step = step;
        }
        report
    }
}
