//! What `vacate status` shows of the policies.

use jiff::Timestamp;
use vacate_core::{
    TimeExt,
    policy::{Cost, LaunchRequest, LaunchStatus, Move, MoveProgress, RequestStatus},
};

use super::{
    output::{brief, some, table},
    standing::Standing,
};

pub fn lines(policies: &[Standing], now: Timestamp) -> Vec<String> {
    let all = || policies.iter();
    let summaries = all().map(|policy| {
        let counts = [policy.nodes, policy.unhealthy, policy.outdated, policy.allowed_disruptions];
        let [nodes, unhealthy, outdated, allowed] = counts.map(|count| count.to_string());
        [policy.name.clone(), nodes, unhealthy, outdated, allowed, policy.state.clone(), policy.message.clone()]
    });
    let costs = all().filter_map(|policy| Some(cost_cells(&policy.name, policy.cost.as_ref()?)));
    let moves = all().flat_map(|policy| policy.moves.iter().map(|it| move_cells(&policy.name, it)));
    let kept =
        all().flat_map(|policy| policy.kept.iter().map(|it| [&it.node, &policy.name, &it.reason].map(String::clone)));
    let groups = all()
        .flat_map(|policy| policy.passed_over.iter().map(|(group, why)| [group, &policy.name, why].map(String::clone)));
    let launches = all().flat_map(|policy| policy.launches.iter().map(|it| launch_cells(&policy.name, it, now)));
    let requests = all().flat_map(|policy| policy.requests.iter().map(move |it| request_cells(policy, it, now)));
    let pauses = all().filter_map(|Standing { name, paused_until, .. }| {
        Some(format!("Policy {name} is paused until {}. To go on now: vacate resume {name}", paused_until.as_ref()?))
    });
    let troubles = all().flat_map(|Standing { name, troubles, .. }| {
        troubles.iter().map(move |trouble| format!("Policy {name} needs attention: {trouble}"))
    });
    [
        section(["POLICY", "NODES", "UNHEALTHY", "OUTDATED", "ALLOWED", "STATE", "DETAIL"], summaries),
        section(["TO BE REPLACED", "POLICY", "INSTANCE", "AGE", "PHASE"], requests),
        section(["POLICY", "COST/MONTH", "COULD SAVE", "UNPRICED NODES"], costs),
        section(["COULD GO", "POLICY", "NEW NODE IN", "SAVES/MONTH", "RESTARTS", "PODS"], moves),
        section(["NODE", "POLICY", "NOT SCALED DOWN BECAUSE"], kept),
        section(["GROUP", "POLICY", "GETS NO CHEAPER NODE BECAUSE"], groups),
        section(["LAUNCH", "POLICY", "PURPOSE", "GROUP", "ZONE", "AGE", "STATE"], launches),
        pauses.chain(troubles).collect(),
    ]
    .concat()
}

/// A table after an empty line, unless it has no rows.
fn section<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() { Vec::new() } else { [vec![String::new()], table(header, rows)].concat() }
}

fn request_cells(policy: &Standing, request: &RequestStatus, now: Timestamp) -> [String; 5] {
    let retirement = policy.in_progress.iter().find(|it| it.instance == request.instance);
    let phase = retirement.map_or_else(|| "Waiting".to_owned(), |it| format!("{:?}", it.phase));
    let age = brief(now.elapsed_since(request.requested));
    [request.node.clone(), policy.name.clone(), request.instance.to_string(), age, phase]
}

fn cost_cells(policy: &str, cost: &Cost) -> [String; 4] {
    let [all, open] = [cost.hourly, cost.open_savings].map(|hourly| format!("{:.2}", hourly.monthly()));
    [policy.to_owned(), all, open, cost.unpriced_nodes.to_string()]
}

fn move_cells(policy: &str, listed: &Move) -> [String; 6] {
    const PODS_SHOWN: usize = 2;
    let mut pods = listed.pods.iter().take(PODS_SHOWN).cloned().collect::<Vec<_>>().join(", ");
    pods.extend((listed.restarts > PODS_SHOWN).then(|| format!(" and {} more", listed.restarts - PODS_SHOWN)));
    [
        Some(listed.nodes.join(", ")),
        Some(policy.to_owned()),
        listed.group.as_ref().zip(listed.zone.as_ref()).map(|(group, zone)| format!("{group} ({zone})")),
        listed.monthly_saving.map(|saving| format!("{saving:.2}")),
        Some(listed.restarts.to_string()),
        Some(pods).filter(|pods| !pods.is_empty()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}

fn launch_cells(policy: &str, launch: &LaunchStatus, now: Timestamp) -> [String; 7] {
    let LaunchRequest { group, zone, purpose, for_group } = &launch.request;
    let state = match launch {
        LaunchStatus { failure: Some(why), .. } => format!("failed: {why}"),
        LaunchStatus { progress: MoveProgress { ended: Some(_), .. }, .. } => "done".to_owned(),
        LaunchStatus { ready: Some(_), .. } => "ready".to_owned(),
        LaunchStatus { instance: Some(_), .. } => "starting".to_owned(),
        _ => "requested".to_owned(),
    };
    let nodes = &launch.progress.nodes;
    [
        launch.instance.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string),
        policy.to_owned(),
        format!("{purpose:?} for {}", if nodes.is_empty() { for_group.clone() } else { some(nodes) }),
        group.clone(),
        zone.clone(),
        brief(now.elapsed_since(launch.requested)),
        state,
    ]
}
