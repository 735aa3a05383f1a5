//! The driver of the [`Planner`]. It decides nothing: it passes on what its readers observe, and does as it is told.
//!
//! The readers run beside the passes, so a change of policy takes effect whatever is slow.

mod checks;
mod consolidation;
mod extras;
mod groups;

use std::{future::pending, mem, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{OptionFuture, join_all},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use vacate_cluster::Cluster;
use vacate_core::{
    CatalogKey, TimeExt,
    planner::{Planner, PlannerEffect as Effect, PlannerInput as Input},
    policy::{GateCall, LaunchStatus, Policy},
};

use crate::{
    cases::{Cases, Mail, ask_gate},
    lookups::Lookups,
    settings::{PolicySettings, Settings},
    sinks::Sinks,
    telemetry::health::Health,
};

pub async fn run(settings: &Settings, lookups: &Lookups, cases: &Cases, sinks: &Sinks, health: &Health) {
    let Some(PolicySettings { limits, group_poll_interval: interval }) = settings.policies else {
        return pending().await;
    };
    let (mut planner, cache) = (Planner::new(limits, settings.case.startup_taints.clone()), &*lookups.inventory);
    let (sender, mut observed) = mpsc::unbounded_channel();
    let tell = |input| drop(sender.send(input));
    let (query, busy, to_check) = <(watch::Sender<_>, watch::Sender<_>, watch::Sender<_>)>::default();
    let (request, needs_pods) = <(watch::Sender<_>, watch::Sender<_>)>::default();
    let drive = async {
        let mut calls = FuturesUnordered::new();
        loop {
            let (effects, wake) = planner.decide(cache, Timestamp::now());
            for effect in effects {
                match effect {
                    Effect::Plan(pass) => {
                        let timer = sinks.metrics.policies.timer("plan");
                        calls.push(
                            health
                                .compute(move || timer.time(|| Box::new(pass.run())))
                                .map(Input::Planned)
                                .boxed_local(),
                        );
                    }
                    Effect::Notify(notice) => cases.notify(notice, None),
                    Effect::Direct(instance, directive) => cases.tell(&instance, Mail::Directive(directive)),
                    Effect::Handle(table) => cases.set_handling(table),
                    Effect::Cover(groups) => *lookups.policy_groups.lock() = groups,
                    Effect::FindPolicies => calls.push(
                        lookups
                            .cluster
                            .policies()
                            .map(|found| Input::PoliciesFound(found.map(|it| it.is_some())))
                            .boxed_local(),
                    ),
                    Effect::ReadGroups(wanted) => renew(&query, Some(wanted)),
                    Effect::Busy(is_busy) => renew(&busy, is_busy),
                    Effect::Check(nodes) => drop(to_check.send_replace(nodes)),
                    Effect::Consolidate(wanted) => renew(&request, wanted),
                    Effect::WatchPods(is_needed) => renew(&needs_pods, is_needed),
                    Effect::Expect(upcoming) => lookups.room.expect(upcoming),
                    Effect::FindRoom => {
                        let found = lookups.room.find(Vec::new());
                        calls.push(found.map(|result| Input::Room(result.map(Arc::unwrap_or_clone))).boxed_local());
                    }
                    Effect::Launch(wanted) => calls.push(launch(lookups, wanted).boxed_local()),
                    Effect::LookUp { key, is_needed } => calls.push(look_up(lookups, key, is_needed).boxed_local()),
                    Effect::AskGates(gates) => calls.push(ask_gates(gates).boxed_local()),
                    Effect::WriteStatuses(policies) => {
                        calls.push(write_statuses(&lookups.cluster, policies).boxed_local());
                    }
                    Effect::Statuses(statuses) => sinks.metrics.policies.show(&statuses),
                    Effect::Figures(figures) => sinks.metrics.policies.show_figures(figures),
                    Effect::Report(policy, report) => sinks.report_policy(&policy, report),
                }
            }
            let input = tokio::select! {
                Some(input) = observed.recv() => input,
                Some(input) = calls.next() => input,
                () = cases.warned.notified() => Input::Warned,
                Some(()) = OptionFuture::from(wake.map(|wake| sleep(wake.elapsed_since(Timestamp::now())))) => continue,
            };
            planner.observe(input, cache, Timestamp::now());
        }
    };
    tokio::select! {
        () = drive => {}
        () = lookups.cluster.follow_policies(|policies| tell(Input::Policies(policies))) => {}
        () = groups::read(lookups, settings.cluster_name.as_deref(), interval, query.subscribe(), busy.subscribe(), tell) => {}
        () = checks::read(lookups, settings.case.surge_timeout.is_some(), to_check.subscribe(), tell) => {}
        () = watch_pods(lookups, needs_pods.subscribe()) => {}
        () = consolidation::read(lookups, health, sinks.metrics.policies.timer("scale-down"), interval, request.subscribe(), tell) => {}
    }
}

/// Wakes a reader only for a change.
fn renew<T: PartialEq>(wanted: &watch::Sender<T>, value: T) {
    wanted.send_if_modified(|known| mem::replace(known, value) != *known);
}

/// The cache of every pod is large, so it is kept only while a policy needs it.
async fn watch_pods(lookups: &Lookups, mut is_needed: watch::Receiver<bool>) {
    while is_needed.wait_for(|it| *it).await.is_ok() {
        tokio::select! {
            () = lookups.snapshot.follow(&lookups.cluster) => {}
            _ = is_needed.wait_for(|it| !*it) => {}
        }
    }
}

async fn launch(lookups: &Lookups, launch: Box<LaunchStatus>) -> Input {
    let answer = lookups.aws.background().launch(&launch).await;
    Input::Launched(launch.token, answer)
}

async fn look_up(lookups: &Lookups, key: CatalogKey, is_needed: bool) -> Input {
    let aws = if is_needed { lookups.aws.background() } else { lookups.aws.background().optional() };
    let answer = aws.look_up(&key).await;
    Input::LookedUp(key, answer)
}

async fn ask_gates(gates: Vec<GateCall>) -> Input {
    let answers = join_all(gates.iter().map(ask_gate)).await;
    Input::GatesAnswered(gates.into_iter().zip(answers).collect())
}

async fn write_statuses(cluster: &Cluster, policies: Vec<Policy>) -> Input {
    let mut answers = Vec::new();
    for policy in &policies {
        answers.push(cluster.write_status(policy, &policy.status).await);
    }
    Input::Written(policies.into_iter().zip(answers).collect())
}
