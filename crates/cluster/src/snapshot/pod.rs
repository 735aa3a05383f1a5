//! What the scheduler reads of a pod.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde::{Deserialize, de::IgnoredAny};
use vacate_core::{Owner, policy::LabelSelector};
use vacate_scheduling::{
    Amounts, Identity, Labels, Needs, NodeSelector, Placement, PodInfo, PodSelector, Progress, Role, Spread, Term,
    Toleration, parse_quantity,
};

use super::objects::EBS_DRIVER;
use crate::wire::{
    Condition, MIRROR_ANNOTATION, ManagedFields, Metadata, Object, has_condition,
    pod::{ContainerState, Volume, is_waiting},
    resource,
};

/// Resources by name, as the API writes them.
type Quantities = BTreeMap<String, String>;

/// Finished pods take no room, and a cluster that runs Jobs can have more of them than of all others.
pub(super) const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";
const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// A pod, and where it is filed.
#[derive(Clone, Debug)]
pub(super) struct Listed {
    pub node: String,
    /// As `namespace/name`.
    pub name: String,
    /// None once it has finished.
    pub info: Option<PodInfo>,
}

resource!(Listed, v1::Pod, listed);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    node_name: String,
    pub termination_grace_period_seconds: Option<i64>,
    scheduler_name: String,
    priority: i32,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    resources: Resources,
    overhead: Quantities,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<Constraint>,
    pub volumes: Vec<Volume>,
    resource_claims: Vec<IgnoredAny>,
    scheduling_gates: Vec<IgnoredAny>,
    /// Ties it to a group of pods that are scheduled together.
    #[serde(alias = "schedulingGroup")]
    workload_ref: Option<IgnoredAny>,
}

/// A container's spec or its status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    restart_policy: String,
    resources: Resources,
    allocated_resources: Quantities,
    ports: Vec<Port>,
    state: ContainerState,
    pub volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mount {
    pub name: String,
    pub read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: u16,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    #[serde(rename = "nodeAffinity")]
    nodes: Hard<Option<NodeSelector>>,
    #[serde(rename = "podAffinity")]
    with: Hard<Vec<Term>>,
    #[serde(rename = "podAntiAffinity")]
    apart: Hard<Vec<Term>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hard<T: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    max_skew: usize,
    min_domains: usize,
    topology_key: String,
    when_unsatisfiable: String,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<String>,
    node_affinity_policy: String,
    node_taints_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: String,
    start_time: Option<Timestamp>,
    nominated_node_name: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

pub(super) fn listed(Object { metadata, mut spec, status }: Object<Spec, Status>) -> Listed {
    let (node, name) = (spec.node_name.clone(), metadata.key());
    if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
        return Listed { node, name, info: None };
    }
    let owner = metadata.controller();
    let is_safe_to_evict = metadata.annotations.get(SAFE_TO_EVICT_ANNOTATION).is_some_and(|value| value == "true");
    let role = match owner.as_ref().map(|owner| owner.kind.as_str()) {
        _ if metadata.annotations.contains_key(MIRROR_ANNOTATION) => Role::Fixture,
        Some("DaemonSet") => Role::Fixture,
        Some("StatefulSet") => Role::Stateful,
        Some(_) => Role::Replica,
        None if is_safe_to_evict => Role::Replica,
        None => Role::Bare,
    };
    let untrusted_controller = owner.filter(|_| role != Role::Fixture && !is_safe_to_evict).and_then(untrusted);
    if role == Role::Fixture && !node.is_empty() {
        // It names the node, which is all that keeps the pods of a DaemonSet from sharing their needs.
        spec.affinity.nodes.required = None;
    }
    let claims = spec.volumes.iter().filter_map(|volume| volume.claim(&metadata.name));
    let waiting = is_waiting(&status.phase, status.container_statuses.iter().map(|it| &it.state));
    let info = PodInfo {
        role,
        progress: match node.is_empty() {
            _ if metadata.deletion_timestamp.is_some() => Progress::Terminating,
            false if status.phase == "Pending" => Progress::Starting,
            false if has_condition(&status.conditions, "Ready", "True") => Progress::Ready,
            false => Progress::Unready,
            true if !status.nominated_node_name.is_empty() => Progress::Nominated,
            true if !spec.scheduling_gates.is_empty() => Progress::Gated,
            true if has_condition(&status.conditions, "PodScheduled", "False") => Progress::Refused,
            true => Progress::New,
        },
        claims: claims.map(|claim| format!("{}/{}", metadata.namespace, claim.name)).collect(),
        deletion: metadata.deletion_timestamp.map(Box::new),
        protection: metadata.protection(status.start_time, waiting, &status.conditions).map(Box::new),
        priority: spec.priority,
        deletion_cost: metadata.annotations.get(DELETION_COST_ANNOTATION).and_then(|it| it.parse().ok()).unwrap_or(0),
        needs: Arc::new(Needs { untrusted_controller, ..needs(&metadata, spec, &status) }),
        identity: Arc::new(Identity { namespace: metadata.namespace, labels: metadata.labels }),
    };
    Listed { node, name, info: Some(info) }
}

/// A controller's kind, unless it is known to replace an evicted pod. Others may fail instead, as a workflow does.
fn untrusted(Owner { group, kind, .. }: Owner) -> Option<String> {
    match (group.as_str(), kind.as_str()) {
        ("" | "apps" | "batch", "ReplicaSet" | "ReplicationController" | "StatefulSet" | "Job") => None,
        ("", _) => Some(kind),
        _ => Some(format!("{kind}.{group}")),
    }
}

fn needs(metadata: &Metadata, spec: Spec, status: &Status) -> Needs {
    let (requests, unmodelled) = (requests(&spec, status), unmodelled(metadata, &spec));
    let ports = spec.containers.into_iter().chain(spec.init_containers).flat_map(|container| container.ports);
    let labels = spec.node_selector.into_iter().map(|(key, value)| NodeSelector::label(key, vec![value]));
    let scoped = |mut term: Term| {
        if term.pods.namespaces.is_empty() && term.pods.namespace_selector.is_none() {
            term.pods.namespaces.push(metadata.namespace.clone());
        }
        term
    };
    let hard = spec.topology_spread_constraints.into_iter().filter(|it| it.when_unsatisfiable != "ScheduleAnyway");
    Needs {
        requests,
        placement: Placement {
            selectors: labels.chain(spec.affinity.nodes.required).collect(),
            tolerations: spec.tolerations,
        },
        ports: ports.filter(|port| port.host_port > 0).map(|port| (port.host_port, port.protocol)).collect(),
        // The API server has already merged the `matchLabelKeys` of these terms into their selectors.
        affinity: spec.affinity.with.required.into_iter().map(scoped).collect(),
        anti_affinity: spec.affinity.apart.required.into_iter().map(scoped).collect(),
        spreads: hard.map(|constraint| spread(metadata, constraint)).collect(),
        inline_disks: spec.volumes.iter().filter_map(|it| it.aws_elastic_block_store.map(|_| EBS_DRIVER)).collect(),
        unmodelled,
        untrusted_controller: None,
    }
}

fn spread(metadata: &Metadata, constraint: Constraint) -> Spread {
    let mut selector = constraint.label_selector;
    for (key, value) in constraint.match_label_keys.iter().filter_map(|key| metadata.labels.get_key_value(key)) {
        if let Some(selector) = &mut selector {
            selector.require(key, value);
        }
    }
    let pods = PodSelector {
        // Here, and only here, the scheduler takes an empty selector to count nothing.
        label_selector: selector.filter(|selector| *selector != LabelSelector::default()),
        namespaces: vec![metadata.namespace.clone()],
        namespace_selector: None,
    };
    Spread {
        term: Term { pods, topology_key: constraint.topology_key },
        max_skew: constraint.max_skew,
        min_domains: constraint.min_domains,
        honors_affinity: constraint.node_affinity_policy != "Ignore",
        honors_taints: constraint.node_taints_policy == "Honor",
    }
}

fn unmodelled(metadata: &Metadata, spec: &Spec) -> Option<&'static str> {
    // A binding leaves no entry, so whoever wrote both the owner and the node took the node from a template.
    let names_node =
        |ManagedFields { fields }: &ManagedFields| fields.metadata.owner.and(fields.spec.node_name).is_some();
    let has_disk = |volume: &Volume| volume.aws_elastic_block_store.or(volume.iscsi).is_some();
    let reasons = [
        (!["", "default-scheduler"].contains(&spec.scheduler_name.as_str()), "has a scheduler of its own"),
        (metadata.managed_fields.iter().any(names_node), "is given its node by its controller"),
        (!spec.resource_claims.is_empty(), "has resource claims, which are not simulated"),
        (!spec.scheduling_gates.is_empty(), "has scheduling gates"),
        (spec.workload_ref.is_some(), "is scheduled as one of a group, which is not simulated"),
        (spec.volumes.iter().any(|it| it.ephemeral.is_some()), "has an ephemeral volume, which is not simulated"),
        (spec.volumes.iter().any(has_disk), "has a disk without a claim, which is not simulated"),
    ];
    reasons.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// The most that the pod needs at any time. Init containers run one by one, beside the sidecars that came before.
fn requests(spec: &Spec, status: &Status) -> Amounts {
    let statuses = || status.container_statuses.iter().chain(&status.init_container_statuses);
    let mut amounts = BTreeMap::from([("pods", 1)]);
    let containers = spec.containers.iter().chain(&spec.init_containers).chain(statuses());
    let lists = containers.map(|it| &it.resources.requests).chain([&spec.resources.requests, &spec.overhead]);
    for resource in lists.flat_map(Quantities::keys) {
        let read =
            |list: &Quantities| list.get(resource).map_or(0, |text| parse_quantity(resource, text).unwrap_or(u64::MAX));
        // While a container is being resized, the larger size counts.
        let request = |container: &Container| {
            let actual = statuses().filter(|status| status.name == container.name);
            let lists = actual.flat_map(|status| [&status.resources.requests, &status.allocated_resources]);
            lists.map(read).fold(read(&container.resources.requests), u64::max)
        };
        amounts.entry(resource).or_insert_with(|| {
            let (mut sidecars, mut peak) = (0_u64, read(&spec.resources.requests));
            for container in &spec.init_containers {
                let running = sidecars.saturating_add(request(container));
                peak = peak.max(running);
                if container.restart_policy == "Always" {
                    sidecars = running;
                }
            }
            let running = spec.containers.iter().map(request).fold(sidecars, u64::saturating_add);
            peak.max(running).saturating_add(read(&spec.overhead))
        });
    }
    amounts.into_iter().map(|(resource, amount)| (resource.to_owned(), amount)).collect()
}
