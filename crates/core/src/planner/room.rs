//! Finding the pods that have no place, and what is coming for each.
//!
//! Like scale-down's question this takes every pod, so it is answered apart from the passes. Each pass says what capacity
//! is upcoming. Drains ask directly, so that a pod with a place waits for no pass.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use vacate_scheduling::{Choice, Packing, Snapshot, Successors, UnplacedPod, UpcomingNodes};

use crate::{
    CallResult, Failure, FailureKind, InstanceId, Node, Record, Stage, TimeExt,
    case::PodsWithoutRoom,
    policy::{LaunchPurpose, LaunchRequest},
};

/// Long enough to outlast a few throttled readings of the groups.
const UPCOMING_LIFE: Duration = Duration::from_secs(10);

/// The nodes that are on their way, and those that a fallback could launch.
#[derive(Clone, Debug, Default)]
pub struct UpcomingCapacity {
    /// That of its pass.
    time: Timestamp,
    pub(super) sources: Vec<Source>,
}

#[derive(Clone, Debug)]
pub(super) struct Source {
    pub origin: Origin,
    pub nodes: UpcomingNodes,
    /// A spot warning for one of these, which the pass has not seen, makes it one node more.
    pub if_warned: HashSet<InstanceId>,
    /// But never more than this.
    pub most: usize,
}

/// Surest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// An instance of this group that is starting.
    Starting(String),
    /// This group has yet to launch.
    Group(String),
    /// `groups` has one name for each list of templates.
    Fallback { observes: bool, policy: String, for_group: String, groups: Vec<String> },
}

impl UpcomingCapacity {
    pub(super) fn at(time: Timestamp) -> Self {
        Self { time, sources: Vec::new() }
    }

    fn has_fallback(&self) -> bool {
        self.sources.iter().any(|source| matches!(source.origin, Origin::Fallback { .. }) && source.nodes.count > 0)
    }
}

impl Origin {
    /// What a pod waits for, if it can.
    fn words(&self) -> Option<String> {
        match self {
            Self::Starting(group) => Some(format!("a node of group {group} is starting")),
            Self::Group(group) => Some(format!("group {group} is to launch an instance")),
            Self::Fallback { observes, .. } => {
                (!observes).then(|| "a fallback group is to launch an instance".to_owned())
            }
        }
    }
}

/// Which pods lack room.
#[derive(Clone, Debug, Default)]
pub struct RoomResult {
    /// That of the pass whose upcoming capacity it goes by.
    pub(super) time: Timestamp,
    /// By node.
    pods: HashMap<String, PodsWithoutRoom>,
    /// What would have to be launched for them, by policy.
    pub(super) launches: Vec<(String, LaunchRequest)>,
}

impl RoomResult {
    /// Those of these nodes.
    pub fn on(&self, nodes: &[Arc<Node>]) -> PodsWithoutRoom {
        nodes.iter().filter_map(|node| self.pods.get(&node.name)).flat_map(Clone::clone).collect()
    }
}

/// Answers for one cluster, again and again.
#[derive(Default)]
pub struct RoomFinder(Successors);

impl RoomFinder {
    /// Answers for all drains at once, so that no two count on the same room. Those of the `asking` Nodes may be newer
    /// than the `recorded` ones show. That takes a while in a large cluster.
    pub fn find(
        &mut self,
        snapshot: Option<&Snapshot>,
        upcoming: &UpcomingCapacity,
        (recorded, asking): (&[Arc<Node>], &[Arc<Node>]),
        now: Timestamp,
    ) -> CallResult<RoomResult> {
        let unknown = |what| Failure::new(FailureKind::Unavailable, what);
        let snapshot = snapshot.ok_or_else(|| unknown("the cluster's pods are not known"))?;
        if upcoming.time.plus(UPCOMING_LIFE) < now {
            return Err(unknown("there is no news of the groups"));
        }
        let mut result = RoomResult { time: upcoming.time, ..RoomResult::default() };
        if asking.is_empty() && !upcoming.has_fallback() {
            return Ok(result);
        }
        let draining = recorded.iter().filter(|node| node.stored.record().is_some_and(|it| it.any_at(Stage::Open)));
        let by_name: BTreeMap<_, _> = draining.chain(asking).map(|node| (&node.name, node)).collect();
        let mut leaving: Vec<_> = by_name.into_values().collect();
        leaving.sort_by_cached_key(|node| node.stored.record().and_then(deadline).unwrap_or(Timestamp::MAX));
        let warned: Vec<_> =
            leaving.iter().filter(|it| it.has_spot_warning()).filter_map(|it| it.stored.record()).collect();

        let mut sources: Vec<_> = upcoming.sources.iter().collect();
        sources.sort_by_key(|source| &source.origin);
        let nodes = sources.iter().map(|source| {
            let more = warned.iter().filter(|record| source.if_warned.contains(&record.instance)).count();
            UpcomingNodes { count: source.most.min(source.nodes.count + more), ..source.nodes.clone() }
        });
        let names: Vec<_> = leaving.iter().map(|node| node.name.as_str()).collect();
        let snapshot = &self.0.add_to(snapshot.clone(), &names, now);
        let pods = UnplacedPod::find(snapshot, &names);
        let packing = Packing::new(snapshot, &pods, &nodes.collect::<Vec<_>>());

        for (pod, place) in pods.iter().zip(packing.places).filter(|(pod, _)| pod.node != Snapshot::PENDING) {
            let coming = place.and_then(|source| sources[source].origin.words());
            result.pods.entry(pod.node.to_owned()).or_default().insert(pod.name.to_owned(), coming);
        }
        for Choice { source, list, at } in packing.nodes {
            if let Source { origin: Origin::Fallback { policy, for_group, groups, .. }, nodes, .. } = sources[source] {
                let (group, zone) = (groups[list].clone(), nodes.choices[list][at].zone.clone());
                let request =
                    LaunchRequest { group, zone, purpose: LaunchPurpose::Fallback, for_group: for_group.clone() };
                result.launches.push((policy.clone(), request));
            }
        }
        Ok(result)
    }
}

fn deadline(record: &Record) -> Option<Timestamp> {
    record.at(Stage::Open).filter_map(|reason| reason.event.deadline).min()
}
