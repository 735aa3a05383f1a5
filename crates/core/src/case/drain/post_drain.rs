//! What a terminate hook, and the stop of `DaemonSet` pods, wait for after the other pods are gone.
//!
//! A volume that is still attached when its instance dies is stuck for six minutes, and so is the pod that needs it
//! next. A load balancer that still has connections to the instance answers them with 502.
//!
//! Only target groups of instances count: IP targets follow their pods, and Classic Load Balancers are not covered.
//! vacate deregisters nothing itself.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{DrainOptions, DrainStatus, MARGIN};
use crate::{
    CallResult, Pod, TimeExt,
    case::{DrainRequest, Effect, PostDrainWait, Report, protocol::Effects},
    effects::Retry,
};

/// A first look is routine, and holds nothing up unless it takes this long.
const SLOW_LOOK: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct PostDrainWaits {
    /// By the node's name.
    volumes: BTreeMap<String, Wait>,
    load_balancers: Wait,
}

#[derive(Debug, Default)]
struct Wait {
    retry: Retry,
    first_look: Option<Timestamp>,
    /// What the last look found.
    pending: Option<String>,
    failed: bool,
    over: bool,
}

impl PostDrainWaits {
    pub fn advance(
        &mut self,
        staying: &[&Arc<Pod>],
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        if !(options.awaits_drain || options.stops_daemon_sets()) || options.is_off() {
            return;
        }
        // With no kubelet to unmount them, volumes come off soonest if the instance goes.
        for known in options.state.nodes().all().filter(|known| !known.is_unreachable()) {
            let detaching = options.state.record().volumes || known.node.has_volumes;
            let Some(limit) = options.config().volume_timeout.filter(|_| detaching) else { continue };
            let limit = options.state.record().emptied.unwrap_or(out.now).plus(limit);
            let users = staying.iter().filter(|pod| !pod.claims.is_empty() && !pod.finished);
            let request = || DrainRequest::Volumes(known.node.name.clone(), users.copied().cloned().collect());
            let wait = self.volumes.entry(known.node.name.clone()).or_default();
            wait.advance("the node's volumes", limit, request, options, status, out);
        }
        if let Some(limit) = options.config().load_balancer_timeout {
            let (limit, request) = (options.began().plus(limit), || DrainRequest::Targets(options.began()));
            self.load_balancers.advance("the load balancers", limit, request, options, status, out);
        }
    }

    pub fn answered(&mut self, node: &str, kind: PostDrainWait, pending: CallResult<Option<String>>) {
        let (wait, poll) = match kind {
            PostDrainWait::Volumes => (self.volumes.entry(node.to_owned()).or_default(), Duration::from_secs(1)),
            PostDrainWait::LoadBalancers => (&mut self.load_balancers, Duration::from_secs(3)),
        };
        wait.retry.repeat_after(poll);
        match pending {
            Ok(None) => wait.over = true,
            Ok(Some(name)) if kind == PostDrainWait::Volumes => wait.pending = Some(format!("volume {name} to detach")),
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
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        if self.over {
            return;
        }
        let what = self.pending.clone().unwrap_or_else(|| format!("a look at {subject}"));
        let to_complete = MARGIN + options.config().completion_delay;
        if out.due(options.loss.map_or(limit, |loss| limit.min(loss.at.minus(to_complete)))) {
            self.over = true;
            // The limit may be long past when a hook comes for a drained node. Nothing was waited for then.
            if self.first_look.is_some() {
                out.emit(Report::StoppedWaiting(what));
            }
            return;
        }
        if self.retry.start(out) {
            out.emit(Effect::Drain(request(), options.priority));
        }
        let first_look = *self.first_look.get_or_insert(out.now);
        if self.pending.is_some() || self.failed || out.due(first_look.plus(SLOW_LOOK)) {
            status.wait_for(what);
        } else {
            status.wait_for_first_look();
        }
    }
}
