//! What the stories with a planner must say about their groups and cluster.

use std::sync::Arc;

use jiff::Timestamp;
use vacate_core::{
    CallResult, Group, InstanceInfo, Lifecycle, Member, Node, NodeCondition, NodeDetails, Patch, Pod, Readiness,
    case::Eviction,
    planner::{Pass, Plan, PlannerEffect},
    policy::Policy,
};
use vacate_scheduling::{DisruptionBudget, Snapshot};

use super::{Model, Services, World, instance};

/// An instance, as the APIs have it now.
pub struct Observed {
    pub facts: Arc<InstanceInfo>,
    pub lifecycle: Lifecycle,
    pub node: Option<Arc<Node>>,
}

/// A call to Auto Scaling about one instance.
#[derive(Clone, Copy)]
pub enum GroupWrite {
    EnterStandby,
    ExitStandby,
    Terminate,
    /// Terminates it, and lowers the desired capacity.
    Remove,
}

pub trait Planned: Model<Services = Services> {
    /// How many there have been.
    fn instances(&self) -> usize;
    fn observe(&self, at: usize) -> Observed;
    /// An instance's pods, and the API server's resource version.
    fn pods(&self, at: usize) -> (Vec<Pod>, u64);
    fn policies(&self) -> Vec<Policy>;
    fn groups(&self) -> Vec<Group>;
    fn is_throttled(&self, now: Timestamp) -> bool;
    fn snapshot(&self) -> (Snapshot, Vec<DisruptionBudget>);

    /// Returns the Node as it is afterwards, whether or not the patch applied.
    fn patch_node(world: &mut World<Self>, at: usize, patch: &Patch) -> Option<Arc<Node>>;
    fn evict(world: &mut World<Self>, at: usize, uid: &str) -> Eviction;
    fn write_group(world: &mut World<Self>, at: usize, write: GroupWrite) -> CallResult<bool>;
    fn store_statuses(world: &mut World<Self>, policies: Vec<Policy>) -> CallResult<()>;

    fn run_pass(world: &mut World<Self>, pass: Pass) -> Plan;
    /// Performs the effects that only these stories have, and leaves the others to [`World::perform_for_planner`].
    fn perform_for_planner(world: &mut World<Self>, effect: PlannerEffect);

    /// Whether an instance is terminated even if it was just read to be terminating.
    fn terminates_blindly(_: &World<Self>) -> bool {
        false
    }
}

/// An instance as its group lists it.
pub fn member(at: usize, lifecycle: Lifecycle, zone: &str) -> Member {
    let (instance, zone) = (instance(at), zone.to_owned());
    let (instance_type, protected, launch, arrived, node_lost, node, facts) = Default::default();
    Member { instance, lifecycle, zone, instance_type, weight: 1, protected, launch, arrived, node_lost, node, facts }
}

/// The Node that an instance's kubelet registers.
pub fn new_node(at: usize, zone: &str, now: Timestamp) -> Arc<Node> {
    let (name, provider_id) = (format!("node-{at}"), instance(at).to_string());
    let created = Timestamp::from_second(now.as_second()).unwrap();
    Arc::new(Node { uid: name.clone(), name, provider_id, created, zone: zone.to_owned(), ..Node::default() })
}

pub fn set_readiness(node: &mut Node, readiness: Readiness, now: Timestamp) {
    let status = match readiness {
        Readiness::Ready => "True",
        Readiness::NotReady => "False",
        Readiness::Unreachable => "Unknown",
    };
    node.readiness = readiness;
    details(node).conditions = vec![NodeCondition { r#type: "Ready".into(), status: status.into(), since: Some(now) }];
}

pub fn details(node: &mut Node) -> &mut NodeDetails {
    Arc::make_mut(node.details.get_or_insert_default())
}
