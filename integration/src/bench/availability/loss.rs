//! What the journal says that a node's loss cost. Nothing here comes from the controller.

use std::{
    collections::{HashMap, HashSet},
    iter::Sum,
    ops::Range,
    time::Duration,
};

use super::layout::{WORKLOADS, Workload};
use crate::{Entry, Event, Worker};

/// What it cost a workload, or several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// The time with no ready endpoint.
    pub down: Duration,
    /// The replicas that had no ready endpoint, times how long.
    pub missing: Duration,
    /// The pods whose instance ended before they were told to stop.
    pub killed: usize,
}

impl Sum for Loss {
    fn sum<I: Iterator<Item = Self>>(losses: I) -> Self {
        let add = |a: Self, b: Self| Self {
            down: a.down + b.down,
            missing: a.missing + b.missing,
            killed: a.killed + b.killed,
        };
        losses.fold(Self::default(), add)
    }
}

/// The figures of one trial.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// For each of [`WORKLOADS`].
    pub losses: [(Workload, Loss); WORKLOADS.len()],
    /// From the warning to the first eviction.
    pub first_eviction: Option<Duration>,
    /// From the warning to `EnterStandby`, which asks for the replacement.
    pub standby: Option<Duration>,
}

impl Outcome {
    /// `window` begins at the warning for `lost`.
    pub(super) fn of(journal: &[Entry], lost: &Worker, window: &Range<Duration>) -> Self {
        let journal = &journal[..journal.partition_point(|entry| entry.at < window.end)];
        let first = |matches: &dyn Fn(&Event) -> bool| {
            journal.iter().filter(|entry| matches(&entry.event)).find_map(|entry| entry.at.checked_sub(window.start))
        };
        Self {
            losses: WORKLOADS.map(|workload| (workload, loss(journal, workload, window))),
            first_eviction: first(&|event| matches!(event, Event::PodEvicted { node, .. } if *node == lost.name)),
            standby: first(&|event| matches!(event, Event::StandbyEntered { instance } if *instance == lost.instance)),
        }
    }

    /// The sum over the workloads.
    pub fn total(&self) -> Loss {
        self.losses.iter().map(|(_, loss)| *loss).sum()
    }
}

fn loss(journal: &[Entry], workload: Workload, window: &Range<Duration>) -> Loss {
    let (mut state, mut loss) = (State::default(), Loss::default());
    let ends = journal.iter().skip(1).map(|entry| entry.at).chain([window.end]);
    for (entry, end) in journal.iter().zip(ends) {
        state.apply(workload, &entry.event);
        let time = end.saturating_sub(entry.at.max(window.start));
        let serving = state.serving().count();
        loss.down += if serving == 0 { time } else { Duration::ZERO };
        loss.missing += (serving..workload.replicas.into()).map(|_| time).sum::<Duration>();
    }
    Loss { killed: state.killed, ..loss }
}

/// The Node of each endpoint that serves the workload at the journal's end.
pub(super) fn serving(journal: &[Entry], workload: Workload) -> Vec<&str> {
    let mut state = State::default();
    for entry in journal {
        state.apply(workload, &entry.event);
    }
    state.serving().collect()
}

/// One workload at one moment.
#[derive(Default)]
struct State<'a> {
    /// The Node of each ready endpoint.
    endpoints: &'a [String],
    /// The Node of each pod that has had no SIGTERM.
    running: HashMap<&'a str, &'a str>,
    /// By instance.
    nodes: HashMap<&'a str, &'a str>,
    dead_nodes: HashSet<&'a str>,
    killed: usize,
}

impl<'a> State<'a> {
    fn apply(&mut self, workload: Workload, event: &'a Event) {
        match event {
            Event::EndpointsReady { service, nodes } if service == workload.name => self.endpoints = nodes,
            Event::PodReady { pod, node } if pod.split('-').next() == Some(workload.name) => {
                self.running.insert(pod, node);
            }
            Event::PodEvicted { pod, .. } | Event::PodDeleted { pod, .. } => drop(self.running.remove(pod.as_str())),
            Event::NodeJoined { node, instance } => drop(self.nodes.insert(instance, node)),
            Event::InstanceTerminated { instance } => {
                self.dead_nodes.extend(self.nodes.get(instance.as_str()));
                self.killed += self.running.extract_if(|_, node| self.dead_nodes.contains(node)).count();
            }
            _ => {}
        }
    }

    /// A slice lists a dead instance's endpoints as ready until Kubernetes gives up on its Node.
    fn serving(&self) -> impl Iterator<Item = &'a str> {
        self.endpoints.iter().map(String::as_str).filter(|node| !self.dead_nodes.contains(node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Journal;

    #[test]
    fn endpoints_on_a_dead_instance_serve_nobody_and_only_the_window_counts() {
        let workload = Workload { name: "api", title: "", replicas: 2 };
        let endpoints = |nodes: &[&str]| Event::EndpointsReady {
            service: "api".into(),
            nodes: nodes.iter().map(ToString::to_string).collect(),
        };
        let ready = |pod: &str| Event::PodReady { pod: pod.into(), node: "old".into() };
        let story = [
            (0, Event::NodeJoined { node: "old".into(), instance: "i-1".into() }),
            (1, ready("api-1")),
            (1, ready("api-2")),
            (1, ready("other-1")),
            (2, endpoints(&["old", "old"])),
            (20, Event::PodEvicted { pod: "api-1".into(), node: "old".into(), grace_seconds: 30 }),
            (20, endpoints(&["old"])),
            (30, Event::InstanceTerminated { instance: "i-1".into() }),
            (35, Event::PodDeleted { pod: "api-2".into(), node: "old".into(), grace_seconds: 0 }),
            (37, endpoints(&["new", "old"])),
        ];
        let journal = Journal::new();
        for (_, event) in &story {
            journal.record(event.clone());
        }
        let mut entries = journal.since(0);
        for (entry, (at, _)) in entries.iter_mut().zip(story) {
            entry.at = Duration::from_secs(at);
        }

        let seconds = Duration::from_secs;
        let expected = Loss { down: seconds(7), missing: seconds(10 + 2 * 7 + 3), killed: 1 };
        assert_eq!(loss(&entries, workload, &(seconds(10)..seconds(40))), expected);
    }
}
