//! Telling `vacate status` and `vacate check` that this process acts.

use std::{cell::Cell, future::pending, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;
use vacate_aws::Aws;
use vacate_cluster::ControllerStatus;
use vacate_core::Failure;

use super::process::Process;

const BACKLOG_INTERVAL: Duration = Duration::from_secs(30);
/// The first status is written before the queue has answered, so the second comes soon.
const STARTING_INTERVAL: Duration = Duration::from_secs(1);
/// A call that is refused for good fills audit logs.
const REFUSED_INTERVAL: Duration = Duration::from_mins(5);

pub async fn report(Process { settings, cluster, sinks, .. }: &Process, aws: &Aws, queue_url: &str) {
    let Some(lease) = &settings.status_lease else { return pending().await };
    let (backlog, metrics) = (Cell::new(None), &sinks.metrics);
    let measure = async {
        loop {
            // NTH's IAM policy does not allow it.
            let answer = aws.optional().queue_attributes(queue_url).await;
            backlog.set(answer.as_ref().ok().map(|queue| queue.waiting));
            metrics.backlog(backlog.get());
            sleep(if answer.is_err_and(|it| it.is_refusal()) { REFUSED_INTERVAL } else { BACKLOG_INTERVAL }).await;
        }
    };
    let mut status = ControllerStatus {
        namespace: settings.namespace.as_deref().unwrap_or_else(|| cluster.default_namespace()).to_owned(),
        lease: lease.clone(),
        pod: settings.case.own_pod.as_ref().map(|pod| pod.name.clone()),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        since: Timestamp::now(),
        queue: queue_url.to_owned(),
        ..ControllerStatus::default()
    };
    let renew = async {
        let mut refused_since = None;
        loop {
            let began = Instant::now();
            status.renewed = Timestamp::now();
            status.last_poll = Timestamp::from_second(metrics.last_poll.get()).ok().filter(|at| at.as_second() > 0);
            status.messages_held = metrics.messages_held.get().unsigned_abs();
            status.backlog = backlog.get();
            let refusal = cluster.renew_status_lease(&status).await.err().filter(Failure::is_refusal);
            if let Some(error) = refusal.as_ref().filter(|_| refused_since.is_none()) {
                warn!(%error, "`vacate status` cannot tell that this controller is alive until this call is allowed");
            }
            refused_since = refusal.map(|_| refused_since.unwrap_or(began));
            let is_starting = status.renewed.duration_since(status.since).unsigned_abs() < STARTING_INTERVAL;
            let interval = match refused_since {
                // A webhook that is down refuses too, and the controller looks dead until the next try.
                Some(since) => (since.elapsed() / 4).clamp(ControllerStatus::INTERVAL, REFUSED_INTERVAL),
                None if is_starting => STARTING_INTERVAL,
                None => ControllerStatus::INTERVAL,
            };
            // The time that a slow write took has aged the status already.
            sleep_until(began + interval).await;
        }
    };
    tokio::join!(measure, renew);
}
