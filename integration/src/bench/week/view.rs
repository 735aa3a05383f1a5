//! The cluster as the controller's caches and AWS's answers would show it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use vacate_core::{
    CatalogEntry, CatalogKey, Group, InstanceInfo, InstanceType, Launch, Lifecycle, Member, Node, Phase, Price,
    Readiness, Stored, Taint,
};
use vacate_scheduling::{Amounts, Needs, NodeInfo, NodePods, PodInfo, Progress, Role, Snapshot};

use super::{
    cluster::{Cluster, Instance, Seconds},
    groups::{DAEMONS, GROUPS, MARKET, Resources, ZONES},
    world::{App, Period},
};

pub const POLICY: &str = "week";
/// A Monday.
const START: Timestamp = Timestamp::constant(1_894_579_200, 0);

pub fn time(seconds: Seconds) -> Timestamp {
    START + SignedDuration::from_secs(seconds.into())
}

pub fn groups(cluster: &Cluster<'_>) -> Vec<Group> {
    let groups = GROUPS.iter().enumerate().map(|(at, spec)| {
        let instances = || cluster.instances.values().filter(|it| it.group == at);
        let launch = Some(Launch::Template { id: spec.name.into(), version: Some(1) });
        let member = |instance: &Instance| Member {
            instance: instance.id.clone(),
            lifecycle: if instance.terminated.is_some() { Lifecycle::Terminating } else { Lifecycle::InService },
            zone: ZONES[instance.zone].into(),
            instance_type: spec.instance_type.into(),
            weight: 1,
            protected: false,
            launch: launch.clone(),
            arrived: None,
            node_lost: None,
            node: instance.is_ready(cluster.now).then(|| Arc::new(node(instance))),
            facts: Some(Arc::new(InstanceInfo {
                managed: true,
                launched: Some(time(instance.launched)),
                lifecycle: spec.market().into(),
                ..InstanceInfo::default()
            })),
        };
        Group {
            name: spec.name.into(),
            tags: [(format!("k8s.io/cluster-autoscaler/node-template/label/{MARKET}"), spec.market().into())].into(),
            desired: instances().filter(|it| it.terminated.is_none()).count(),
            max: 100,
            zones: ZONES.map(String::from).into(),
            has_scaling_policy: Some(false),
            members: instances().map(member).collect(),
            launch,
            ..Group::default()
        }
    });
    groups.collect()
}

fn node(instance: &Instance) -> Node {
    let record = instance.removal.map(|removal| {
        let stage = match removal.phase {
            Phase::Draining => "open",
            Phase::Terminating => "settled",
            _ => "scheduled",
        };
        let reason = json!({
            "kind": "retirement", "policy": POLICY, "reason": removal.why, "phase": removal.phase, "launchFirst": false,
            "id": "id", "stage": stage, "sent": time(removal.admitted), "since": time(removal.since),
        });
        json!({"version": 1, "instance": instance.id, "reasons": [reason]}).to_string()
    });
    Node {
        name: instance.id.to_string(),
        created: time(instance.launched),
        readiness: Readiness::Ready,
        unschedulable: is_cordoned(instance),
        taints: taints(instance),
        stored: Stored::read(record, ""),
        details: Some(Arc::default()),
        ..Node::default()
    }
}

fn is_cordoned(instance: &Instance) -> bool {
    instance.removal.is_some_and(|removal| removal.phase >= Phase::Draining)
}

fn taints(instance: &Instance) -> Vec<Taint> {
    let taint = |_| Taint { key: "vacate.dev/scale-down".into(), effect: "NoSchedule".into(), ..Taint::default() };
    instance.removal.map(taint).into_iter().collect()
}

/// One pod of each app, and those of the `DaemonSets`.
pub struct PodTemplates {
    apps: Vec<PodInfo>,
    daemons: [PodInfo; DAEMONS.len()],
}

impl PodTemplates {
    pub fn new(apps: &[App]) -> Result<Self> {
        let term = json!({"matchExpressions": [{"key": MARKET, "operator": "In", "values": ["on-demand"]}]});
        let on_demand = vec![serde_json::from_value(json!({"nodeSelectorTerms": [term]}))?];
        let pod = |requests, role, needs_on_demand| {
            let mut needs = Needs { requests: amounts(requests), ..Needs::default() };
            if needs_on_demand {
                needs.placement.selectors.clone_from(&on_demand);
            }
            let (identity, claims, deletion, protection, priority, deletion_cost) = Default::default();
            let (needs, progress) = (Arc::new(needs), Progress::Ready);
            PodInfo { identity, needs, claims, role, progress, deletion, protection, priority, deletion_cost }
        };
        let apps = apps.iter().map(|app| pod(app.requests, Role::Replica, app.needs_on_demand)).collect();
        Ok(Self { apps, daemons: DAEMONS.map(|requests| pod(requests, Role::Fixture, false)) })
    }

    pub fn snapshot(&self, cluster: &Cluster<'_>) -> Snapshot {
        let mut placed = BTreeMap::<_, NodePods>::new();
        for (app, (template, pods)) in self.apps.iter().zip(&cluster.pods).enumerate() {
            for (replica, pod) in pods.iter().enumerate() {
                let progress = if pod.node.is_some() { Progress::Ready } else { Progress::Refused };
                let name = format!("default/app-{app}-{replica}").into();
                placed.entry(pod.node).or_default().insert(name, PodInfo { progress, ..template.clone() });
            }
        }
        let (mut nodes, mut pods) = (BTreeMap::new(), BTreeMap::new());
        pods.extend(placed.remove(&None).map(|pending| (Snapshot::PENDING.into(), Arc::new(pending))));
        for (number, instance) in cluster.instances.iter().filter(|(_, it)| it.is_ready(cluster.now)) {
            let (name, group) = (Arc::<str>::from(instance.id.as_str()), &GROUPS[instance.group]);
            let labels = [(MARKET, group.market()), ("topology.kubernetes.io/zone", ZONES[instance.zone])];
            let node = NodeInfo {
                labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
                taints: taints(instance),
                allocatable: amounts(group.allocatable()),
                takes_pods: !is_cordoned(instance),
                is_template: false,
            };
            let mut own = placed.remove(&Some(*number)).unwrap_or_default();
            let daemons = self.daemons.iter().enumerate();
            own.extend(daemons.map(|(at, pod)| (format!("kube-system/agent-{at}-{number}").into(), pod.clone())));
            nodes.insert(Arc::clone(&name), Arc::new(node));
            pods.insert(name, Arc::new(own));
        }
        Snapshot { nodes: Arc::new(nodes), pods: Arc::new(pods), ..Snapshot::default() }
    }
}

fn amounts([cpu, memory_mib, pods]: Resources) -> Amounts {
    vec![("cpu".into(), cpu.into()), ("memory".into(), u64::from(memory_mib) << 20), ("pods".into(), pods.into())]
}

/// What AWS would answer in this period.
pub fn look_up(key: &CatalogKey, period: &Period) -> Option<CatalogEntry> {
    GROUPS.iter().zip(period.prices).find_map(|(group, prices)| match key {
        CatalogKey::OnDemand(name) if name == group.instance_type => {
            Price::try_from(group.list_price).ok().map(CatalogEntry::OnDemand)
        }
        CatalogKey::Spot(name) if name == group.instance_type && group.spot => {
            let by_zone = ZONES.iter().zip(prices).map(|(zone, it)| Some(((*zone).into(), Price::try_from(it).ok()?)));
            by_zone.collect::<Option<_>>().map(CatalogEntry::Spot)
        }
        CatalogKey::InstanceType(name) if name == group.instance_type => {
            Some(CatalogEntry::InstanceType(InstanceType {
                vcpus: group.vcpus.into(),
                memory_mib: group.memory_mib.into(),
                is_arm: false,
                network_interfaces: group.network.0.into(),
                addresses_per_interface: group.network.1.into(),
            }))
        }
        CatalogKey::Template(id, _) if id == group.name => {
            Some(CatalogEntry::Template { instance_type: Some(group.instance_type.into()), spot: group.spot })
        }
        _ => None,
    })
}
