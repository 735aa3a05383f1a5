//! Whether a controller is alive and reading its queue, as its status Lease tells.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use vacate_cluster::{Cluster, ControllerStatus};
use vacate_core::{FailureKind, TimeExt};

use super::{output::brief, retried};

/// Several long polls return in this time, if they work.
const POLL_EXPECTED_WITHIN: Duration = Duration::from_secs(20);

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Leading,
    /// None has reported, or the Leases cannot be read.
    Unknown,
    NotReading,
    Down,
}

/// One installation.
#[derive(Clone, Debug, Serialize)]
pub struct Controller {
    pub state: State,
    pub message: String,
    #[serde(flatten)]
    pub status: Option<ControllerStatus>,
}

/// Every installation, or one of unknown state if none is found. The worst comes first.
///
/// Someone who may not list all Leases is told of those in `namespace`, or else in their own.
pub async fn find(cluster: &Cluster, namespace: Option<&str>, wanted: impl Fn(&str) -> bool) -> Vec<Controller> {
    let found = match retried(|| cluster.status_leases(None)).await {
        Err(failure) if failure.kind == FailureKind::Denied => {
            let namespace = namespace.unwrap_or_else(|| cluster.default_namespace());
            retried(|| cluster.status_leases(Some(namespace))).await.ok().filter(|it| !it.is_empty()).ok_or(failure)
        }
        found => found,
    };
    let unknown = |why: &str| Controller { state: State::Unknown, message: why.to_owned(), status: None };
    match found.map(|all| judge(&all.into_iter().filter(|it| wanted(&it.queue)).collect::<Vec<_>>(), Timestamp::now()))
    {
        Ok(controllers) if !controllers.is_empty() => controllers,
        Ok(_) => vec![unknown("none has reported: none has run in queue mode, or it may not write its status Lease")],
        Err(it) if it.kind == FailureKind::Denied => vec![unknown("telling takes RBAC to list leases, and queue mode")],
        Err(failure) => vec![unknown(&failure.message)],
    }
}

fn judge(all: &[ControllerStatus], now: Timestamp) -> Vec<Controller> {
    let is_alive = |status: &ControllerStatus| now.elapsed_since(status.renewed) <= ControllerStatus::LIFETIME;
    // An installation that was renamed or moved leaves its Lease behind.
    let is_superseded = |old: &ControllerStatus| {
        !is_alive(old) && all.iter().any(|new| is_same_queue(&new.queue, &old.queue) && new.renewed > old.renewed)
    };
    let judged = all.iter().filter(|status| !is_superseded(status)).map(|status| {
        let polled = status.last_poll.unwrap_or_default().max(status.since);
        let state = match () {
            () if !is_alive(status) => State::Down,
            () if status.renewed.elapsed_since(polled) > POLL_EXPECTED_WITHIN => State::NotReading,
            () => State::Leading,
        };
        Controller { state, message: describe(status, state, now), status: Some(status.clone()) }
    });
    let mut controllers: Vec<_> = judged.collect();
    controllers.sort_by_key(|controller| std::cmp::Reverse(controller.state));
    controllers
}

fn describe(status: &ControllerStatus, state: State, now: Timestamp) -> String {
    let ControllerStatus { namespace, lease, pod, version, renewed, last_poll, backlog, .. } = status;
    let name = format!("{namespace}/{}", pod.as_deref().unwrap_or_else(|| lease.trim_end_matches("-status")));
    let ago = |time| brief(now.elapsed_since(time));
    let poll =
        last_poll.map_or("has not read the queue yet".to_owned(), |at| format!("read the queue {} ago", ago(at)));
    let backlog = backlog.map_or("unknown".to_owned(), |messages| messages.to_string());
    match state {
        State::Down => format!(
            "none is leading, so no node is being drained. {name} last reported {} ago, {poll}, and saw a backlog of \
             {backlog}",
            ago(*renewed)
        ),
        State::NotReading => format!("{name} is leading, and its polls fail; it {poll}; backlog {backlog}"),
        State::Leading | State::Unknown => format!("{name} ({version}) is leading; it {poll}; backlog {backlog}"),
    }
}

/// A queue has several URLs, which all end in its account and name.
pub fn is_same_queue(a: &str, b: &str) -> bool {
    a.rsplit('/').take(2).eq(b.rsplit('/').take(2))
}

impl Controller {
    pub fn needs_attention(&self) -> bool {
        self.state > State::Unknown
    }

    pub fn line(&self) -> String {
        let label = match self.state {
            State::Leading => "Controller",
            State::Unknown => "Controller UNKNOWN",
            State::NotReading => "Controller NOT READING",
            State::Down => "Controller DOWN",
        };
        format!("{label}: {}.", self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// All times are in seconds before now.
    fn status(queue: &str, since: u64, renewed: u64, polled: Option<u64>) -> ControllerStatus {
        let ago = |seconds| NOW.minus(Duration::from_secs(seconds));
        let (since, renewed, last_poll) = (ago(since), ago(renewed), polled.map(ago));
        ControllerStatus { queue: queue.into(), since, renewed, last_poll, ..ControllerStatus::default() }
    }

    fn states(all: &[ControllerStatus]) -> Vec<State> {
        judge(all, NOW).iter().map(|controller| controller.state).collect()
    }

    #[test]
    fn a_controller_is_judged_by_its_last_report_and_its_last_poll() {
        assert_eq!(states(&[status("1/q", 900, 15, Some(30))]), [State::Leading]);
        assert_eq!(states(&[status("1/q", 900, 16, Some(16))]), [State::Down]);
        assert_eq!(states(&[status("1/q", 900, 0, Some(21))]), [State::NotReading]);
        assert_eq!(states(&[status("1/q", 20, 0, None)]), [State::Leading]);
        assert_eq!(states(&[status("1/q", 21, 0, None)]), [State::NotReading]);
    }

    #[test]
    fn only_a_controller_of_the_same_queue_covers_for_one_that_is_gone() {
        let gone = status("https://sqs/1/q", 900, 800, Some(800));
        assert_eq!(states(&[gone.clone(), status("https://vpce/1/q", 9, 0, Some(1))]), [State::Leading]);
        assert_eq!(states(&[status("https://sqs/1/r", 9, 0, Some(1)), gone]), [State::Down, State::Leading]);
    }
}
