//! What a terminate hook, and the stop of `DaemonSet` pods, wait for after the other pods are gone.
//!
//! A volume that is still attached when its instance dies is stuck for six minutes, and so is the pod that needs it
//! next. A load balancer that still has connections to the instance answers them with 502.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Conditions, Survey, conditions::MARGIN};
use crate::{
    Answer, Pod, TimeExt,
    case::{
        DrainRequest, Effect, Hold, Report,
        turn::{Attempt, Turn},
    },
};

/// A first look is routine, and holds nothing up unless it takes this long.
const SLOW_LOOK: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Holds {
    /// By the node's name.
    volumes: BTreeMap<String, Wait>,
    load_balancers: Wait,
}

#[derive(Debug, Default)]
struct Wait {
    attempt: Attempt,
    first_look: Option<Timestamp>,
    /// What the last look found.
    pending: Option<String>,
    failed: bool,
    over: bool,
}

impl Holds {
    pub fn advance(
        &mut self,
        staying: &[&Arc<Pod>],
        conditions: &Conditions<'_>,
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        let holds_something = conditions.hook_owed || conditions.stops_daemon_sets();
        if !holds_something || conditions.off {
            return;
        }
        // With no kubelet to unmount them, volumes come off soonest if the instance goes.
        for entry in conditions.nodes.all().filter(|entry| !entry.is_unreachable()) {
            let detaching = conditions.had_volumes || entry.node.has_volumes;
            let Some(limit) = conditions.config.volume_timeout.filter(|_| detaching) else { continue };
            let limit = conditions.emptied.unwrap_or(turn.now).plus(limit);
            let users = staying.iter().filter(|pod| !pod.claims.is_empty() && !pod.finished);
            let request = || DrainRequest::Volumes(entry.node.name.clone(), users.copied().cloned().collect());
            let wait = self.volumes.entry(entry.node.name.clone()).or_default();
            wait.advance("the node's volumes", limit, request, conditions, survey, turn);
        }
        if let Some(limit) = conditions.config.load_balancer_timeout {
            let (limit, request) = (conditions.began.plus(limit), || DrainRequest::Targets(conditions.began));
            self.load_balancers.advance("the load balancers", limit, request, conditions, survey, turn);
        }
    }

    pub fn answered(&mut self, node: &str, hold: Hold, pending: Answer<Option<String>>) {
        let (wait, poll) = match hold {
            Hold::Volumes => (self.volumes.entry(node.to_owned()).or_default(), Duration::from_secs(1)),
            Hold::LoadBalancers => (&mut self.load_balancers, Duration::from_secs(3)),
        };
        wait.attempt.repeat_after(poll);
        match pending {
            Ok(None) => wait.over = true,
            Ok(Some(name)) if hold == Hold::Volumes => wait.pending = Some(format!("volume {name} to detach")),
            Ok(Some(name)) => wait.pending = Some(format!("target group {name} to finish draining")),
            // A permission that is missing costs only its feature.
            Err(failure) if failure.is_refusal() => wait.over = true,
            Err(_) => wait.failed = true,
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
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        if self.over {
            return;
        }
        let what = self.pending.clone().unwrap_or_else(|| format!("a look at {subject}"));
        let to_complete = MARGIN + conditions.config.completion_delay;
        if turn.due(conditions.loss.map_or(limit, |loss| limit.min(loss.at.minus(to_complete)))) {
            self.over = true;
            // The limit may be long past when a hook comes for a drained node. Nothing was waited for then.
            if self.first_look.is_some() {
                turn.report(Report::StoppedWaiting(what));
            }
            return;
        }
        if self.attempt.start(turn) {
            turn.emit(Effect::Drain(request(), conditions.priority));
        }
        let first_look = *self.first_look.get_or_insert(turn.now);
        if self.pending.is_some() || self.failed || turn.due(first_look.plus(SLOW_LOOK)) {
            survey.afterwards.push(what);
        } else {
            survey.looking = true;
        }
    }
}
