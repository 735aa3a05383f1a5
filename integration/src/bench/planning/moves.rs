//! A whole pass of a policy with `replaceWithCheaper` over the cluster: the planner's, and the search that it asks for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use vacate_core::{
    Catalog, CatalogEntry, CatalogKey, Group, InstanceId, InstanceInfo, InstanceType, Lifecycle, Member, Node, Price,
    Readiness, StartupTaints, TypeOverride,
    planner::{ConsolidationResult, Limits, PlanInput, consolidate, plan},
    policy::Policy,
};

use super::fleet::{Fleet, POOLS, ZONES, name};
use crate::bench::table::{Figure, Table};

/// Each pool has an empty group for each of these CPU counts. Its own nodes have 16.
const SIZES: [u32; 5] = [8, 16, 32, 64, 128];
/// Each of those groups has a type of each.
const FAMILIES: [&str; 3] = ["a", "b", "c"];
const OWN_TYPE: &str = "own.16";

pub fn run(
    table: &Table,
    fleet: &Fleet,
    (load, is_full, leaving): (&str, bool, &[usize]),
    target: Duration,
) -> Result<()> {
    let nodes = fleet.reader.snapshot().nodes.len();
    let mut groups = groups(nodes)?;
    for node in leaving {
        groups[node % POOLS * (SIZES.len() + 1)].members[node / POOLS].lifecycle = Lifecycle::Terminating;
    }
    let members = groups.iter().flat_map(|group| &group.members);
    let all: Vec<_> = members.filter_map(|member| member.node.clone()).collect();
    // Without a move to find, every node is tried on every group. The search stops at 100.
    for (state, when, share, has_moves) in [
        ("none cheaper", "Underutilized", 1.5, false),
        ("all score too low", "Balanced", 0.75, false),
        ("many cheaper", "Balanced", 0.3, true),
    ]
    .into_iter()
    .filter(|(.., has_moves)| is_full || *has_moves)
    {
        let names: Vec<_> = groups.iter().map(|group| &group.name).collect();
        let spec = json!({"groups": {"names": names}, "mode": "Observe", "scaleDown": {"when": when, "replaceWithCheaper": true}});
        let mut policy = Policy::read(&json!({"metadata": {"name": "all"}, "spec": spec}));
        let (catalog, mut found, mut time) = (catalog(share)?, ConsolidationResult::default(), Duration::ZERO);
        // Each has the last one's findings to go through, and asks more.
        for _ in 0..3 {
            let (start, now) = (Instant::now(), Timestamp::now());
            let mut plan = plan(&PlanInput {
                policies: std::slice::from_ref(&policy),
                groups: &groups,
                nodes: &all,
                startup_taints: &StartupTaints::default(),
                stale: None,
                checks: &HashMap::new(),
                occupancy: &found,
                catalog: &catalog,
                room: None,
                launched: &HashMap::new(),
                gates_passed: &HashSet::new(),
                gate_failures: &HashMap::new(),
                limits: Limits::default(),
                now,
            });
            let mut request = plan.inquiry.unwrap_or_default();
            // As the planner's driver adds the nodes that are being drained.
            request.leaving.extend(leaving.iter().copied().map(name));
            found = consolidate(&fleet.reader.snapshot(), &fleet.budgets, &request, &found, now);
            (time, policy.status) = (time.max(start.elapsed()), plan.statuses.remove("all").context("no status")?);
        }
        let (moves, rejected) = (policy.status.moves.len(), found.moves.get("all").map_or(0, |it| it.low_scores.len()));
        let candidates = policy.status.groups.iter().filter(|group| group.passed_over.is_none()).count();
        ensure!(
            candidates == POOLS * SIZES.len() && (moves > 0 || !has_moves),
            "{state}: {candidates} groups, {moves} moves"
        );
        let measure = format!(
            "Pass with {candidates} groups, {nodes} nodes, {load}, {state}; {moves} moves, {rejected} low scores"
        );
        table.at_most(&measure, Figure::Millis(time), Figure::Millis(target));
    }
    Ok(())
}

/// A CPU of the candidate types costs this share of one of the running type.
fn catalog(share: f64) -> Result<Catalog> {
    let candidates =
        SIZES.into_iter().flat_map(|cpus| FAMILIES.map(|family| (format!("{family}.{cpus}"), cpus, share)));
    let mut entries = Vec::new();
    for (name, cpus, share) in candidates.chain([(OWN_TYPE.to_owned(), 16, 1.0)]) {
        let price = Price::try_from(0.048 * f64::from(cpus) * share).map_err(anyhow::Error::msg)?;
        let size = InstanceType { vcpus: cpus.into(), memory_mib: u64::from(cpus) * 4096, ..InstanceType::default() };
        entries.push((CatalogKey::OnDemand(name.clone()), CatalogEntry::OnDemand(price)));
        entries.push((CatalogKey::InstanceType(name), CatalogEntry::InstanceType(size)));
    }
    Ok(entries.into_iter().collect())
}

fn groups(nodes: usize) -> Result<Vec<Group>> {
    let zones = (0..ZONES).map(|zone| zone.to_string()).collect();
    let plain = Group {
        zones,
        spot: Some(false),
        has_scaling_policy: Some(false),
        rebalance_suspended: true,
        ..Group::default()
    };
    let mut groups = Vec::new();
    for pool in 0..POOLS {
        let members: Vec<_> = (pool..nodes).step_by(POOLS).map(member).collect::<Result<_>>()?;
        groups.push(Group { name: format!("pool-{pool}"), desired: members.len(), members, ..plain.clone() });
        let tag = |kind, value| (format!("k8s.io/cluster-autoscaler/node-template/{kind}/pool"), value);
        let tags = [tag("label", pool.to_string()), tag("taint", format!("{pool}:NoSchedule"))];
        for cpus in SIZES {
            let choice = |family| TypeOverride {
                instance_type: Some(format!("{family}.{cpus}")),
                launch: None,
                has_image: false,
            };
            groups.push(Group {
                name: format!("pool-{pool}-{cpus}"),
                tags: tags.iter().take(if pool == 0 { 1 } else { 2 }).cloned().collect(),
                overrides: FAMILIES.map(choice).into(),
                max: nodes,
                ..plain.clone()
            });
        }
    }
    Ok(groups)
}

fn member(node: usize) -> Result<Member> {
    let facts = InstanceInfo { managed: true, lifecycle: "on-demand".to_owned(), ..InstanceInfo::default() };
    Ok(Member {
        instance: InstanceId::parse(&format!("i-{node:017x}")).context("the instance id is malformed")?,
        lifecycle: Lifecycle::InService,
        zone: (node % ZONES).to_string(),
        instance_type: OWN_TYPE.to_owned(),
        weight: 1,
        protected: false,
        launch: None,
        arrived: None,
        node_lost: None,
        node: Some(Arc::new(Node { name: name(node), readiness: Readiness::Ready, ..Node::default() })),
        facts: Some(Arc::new(facts)),
    })
}
