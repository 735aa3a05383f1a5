//! What a terminate hook waits for after the pods are gone.
//!
//! A volume that is still attached when its instance dies is stuck for six minutes, and so is the pod that needs it
//! next. A load balancer that still has connections to the instance answers them with 502.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Conditions, conditions::MARGIN};
use crate::{
    Answer, Pod, TimeExt,
    case::{
        DrainRequest, Effect, Hold, Report,
        turn::{Attempt, Turn},
    },
};

#[derive(Debug, Default)]
pub(super) struct Holds {
    volumes: Wait,
    load_balancers: Wait,
}

#[derive(Debug, Default)]
struct Wait {
    attempt: Attempt,
    /// What the last look found.
    pending: Option<String>,
    over: bool,
}

impl Holds {
    /// Returns what is still waited for.
    pub fn advance(
        &mut self,
        node: &str,
        staying: &[&Arc<Pod>],
        conditions: &Conditions<'_>,
        turn: &mut Turn,
    ) -> Vec<String> {
        if !conditions.hook_owed || conditions.off {
            return Vec::new();
        }
        // With no kubelet to unmount them, volumes come off soonest if the instance goes.
        let detaching = conditions.has_volumes && !conditions.unreachable;
        let emptied = conditions.emptied.unwrap_or(turn.now);
        let volumes = conditions.config.volume_timeout.filter(|_| detaching).and_then(|limit| {
            let users = staying.iter().filter(|pod| !pod.claims.is_empty() && !pod.finished);
            let request = || DrainRequest::Volumes(node.to_owned(), users.copied().cloned().collect());
            self.volumes.advance("the node's volumes", emptied.plus(limit), request, conditions, turn)
        });
        let load_balancers = conditions.config.load_balancer_timeout.and_then(|limit| {
            let request = || DrainRequest::Targets(conditions.began);
            self.load_balancers.advance("the load balancers", conditions.began.plus(limit), request, conditions, turn)
        });
        volumes.into_iter().chain(load_balancers).collect()
    }

    pub fn answered(&mut self, hold: Hold, pending: Answer<Option<String>>) {
        let (wait, poll) = match hold {
            Hold::Volumes => (&mut self.volumes, Duration::from_secs(1)),
            Hold::LoadBalancers => (&mut self.load_balancers, Duration::from_secs(3)),
        };
        wait.attempt.repeat_after(poll);
        match pending {
            Ok(None) => wait.over = true,
            Ok(Some(name)) if hold == Hold::Volumes => wait.pending = Some(format!("volume {name} to detach")),
            Ok(Some(name)) => wait.pending = Some(format!("target group {name} to finish draining")),
            // A permission that is missing costs only its feature.
            Err(failure) => wait.over |= failure.is_refusal(),
        }
    }
}

impl Wait {
    fn advance(
        &mut self,
        subject: &str,
        limit: Timestamp,
        request: impl FnOnce() -> DrainRequest,
        conditions: &Conditions<'_>,
        turn: &mut Turn,
    ) -> Option<String> {
        if self.over {
            return None;
        }
        let pending = self.pending.clone().unwrap_or_else(|| format!("a look at {subject}"));
        if turn.due(conditions.loss.map_or(limit, |loss| limit.min(loss.at.minus(MARGIN)))) {
            self.over = true;
            turn.report(Report::StoppedWaiting(pending));
            return None;
        }
        if self.attempt.start(turn) {
            turn.emit(Effect::Drain(request(), conditions.priority));
        }
        Some(pending)
    }
}
