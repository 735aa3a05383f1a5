//! A scale-down pass and a search for room in a large cluster. No API server here could hold one, so the objects are made up, and go
//! straight to the cache's parser.

mod fleet;
mod moves;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use vacate_core::{
    InstanceId,
    planner::{Candidate, ConsolidationRequest, ConsolidationResult, Finding, consolidate},
};
use vacate_scheduling::{NodeTemplate, Packing, Snapshot, Successors, UnplacedPod, UpcomingNodes};

use self::fleet::{Fleet, PODS_PER_NODE, ZONES, name};
use super::table::{Figure, Table};
use crate::controller::memory;

const PASS_TARGET: Duration = Duration::from_secs(1);
const ROOM_TARGET: Duration = Duration::from_secs(2);

pub fn run(table: &Table, nodes: usize) -> Result<()> {
    let before = peak_memory()?;
    for nodes in [nodes.div_ceil(10), nodes] {
        let mut fleet = Fleet::new(nodes)?;
        let leaving: Vec<_> = (0..nodes).step_by(50).collect();
        for (state, is_full, leaving) in
            [("half full", false, &[][..]), ("2% leaving", false, &leaving), ("full", true, &[])]
        {
            fleet.size_nodes(is_full)?;
            let (inquiry, start) = (inquiry(nodes, leaving)?, Instant::now());
            let answer = consolidate(
                &fleet.reader.snapshot(),
                &fleet.budgets,
                &inquiry,
                &ConsolidationResult::default(),
                Timestamp::now(),
            );
            let time = start.elapsed();
            let removable = answer.findings.values().filter(|finding| matches!(finding, Finding::Spare { .. })).count();
            ensure!(if is_full { removable == 0 } else { removable > nodes / 2 }, "{removable} {state} nodes can go");
            let measure = format!("Planning pass, {nodes} nodes, {state}; {removable} can go");
            table.at_most(&measure, Figure::Millis(time), Figure::Millis(PASS_TARGET));
            moves::run(table, &fleet, (state, is_full, leaving), PASS_TARGET)?;
            if leaving.is_empty() {
                for warned in [1, nodes.div_ceil(50)] {
                    find_room(table, &fleet.reader.snapshot(), state, warned);
                }
            }
        }
        let measure = format!("Cache and pass, {nodes} nodes and {} pods", nodes * PODS_PER_NODE);
        table.note(&measure, Figure::Bytes(peak_memory()? - before));
    }
    Ok(())
}

/// The question that a drain with `waitForRoom` waits for, with a replacement coming for each warned node.
fn find_room(table: &Table, snapshot: &Snapshot, state: &str, warned: usize) {
    let names: Vec<_> = (0..warned).map(name).collect();
    let replacement = |node: usize| {
        let template =
            NodeTemplate { like: Some(name(node)), zone: (node % ZONES).to_string(), ..NodeTemplate::default() };
        UpcomingNodes { choices: vec![vec![template]], count: 1 }
    };
    let (upcoming, start) = ((0..warned).map(replacement).collect::<Vec<_>>(), Instant::now());
    let leaving: Vec<_> = names.iter().map(String::as_str).collect();
    let snapshot = &Successors::default().add_to(snapshot.clone(), &leaving, Timestamp::now());
    let unplaced = UnplacedPod::find(snapshot, &leaving);
    let held = Packing::new(snapshot, &unplaced, &upcoming).places.into_iter().flatten().count();
    let measure =
        format!("Room, {} nodes, {state}, {warned} warned; {held} of {} held", snapshot.nodes.len(), unplaced.len());
    table.at_most(&measure, Figure::Millis(start.elapsed()), Figure::Millis(ROOM_TARGET));
}

/// Asks about every node, and about 100 together.
fn inquiry(nodes: usize, leaving: &[usize]) -> Result<ConsolidationRequest> {
    let candidate = |node| {
        let instance = InstanceId::parse(&format!("i-{node:017x}")).context("the instance id is malformed")?;
        Ok(Candidate { instance, node: name(node), may_move_pods: true })
    };
    let candidates = (0..nodes).filter(|node| !leaving.contains(node)).map(candidate).collect::<Result<Vec<_>>>()?;
    let lineups = [("all".to_owned(), candidates.iter().take(100).cloned().collect())].into();
    Ok(ConsolidationRequest {
        candidates,
        lineups,
        leaving: leaving.iter().copied().map(name).collect(),
        ..ConsolidationRequest::default()
    })
}

fn peak_memory() -> Result<u64> {
    memory(std::process::id(), "VmHWM:")
}
