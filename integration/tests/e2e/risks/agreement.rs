//! The real controller, scheduler and budgets judge the predictions, on seeded clusters.
//!
//! What is said to be certain must happen, and what happens must have been said. `RISKS_SEEDS` runs more seeds, from
//! `RISKS_FIRST_SEED`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, PostParams},
};
use serde_json::{Value, json};
use vacate_sandbox::{Event, Result, Sandbox, messages};

use super::{
    random::{DOOMED, Kind, Workload, ZONE, build},
    support::{READS, allow_lists, budgets, risks},
};
use crate::commands::on_laptop;

const WARNING_SECONDS: i64 = 120;

/// How often each pair of a prediction and an outcome was met, by kind.
type Counts = BTreeMap<(&'static str, Said, bool), usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Said {
    No,
    Maybe,
    Yes,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    Draining,
    LastCall,
    Lost,
}

#[tokio::test]
async fn what_is_predicted_is_what_a_drain_does() -> Result<()> {
    judge_seeds(false).await
}

#[tokio::test]
async fn what_is_predicted_for_a_zone_is_what_its_drains_do() -> Result<()> {
    judge_seeds(true).await
}

async fn judge_seeds(whole_zone: bool) -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>()).context(name);
    let (first, seeds) = (setting("RISKS_FIRST_SEED", 1)?, setting("RISKS_SEEDS", 3)?);
    let mut counts = Counts::new();
    for seed in first..first + seeds {
        Box::pin(judge(seed, whole_zone, &mut counts)).await.with_context(|| format!("seed {seed}"))?;
    }
    for ((kind, said, happened), count) in &counts {
        println!("{count:5} {kind}: said {said:?}, and it {}", if *happened { "happened" } else { "did not" });
    }
    for kind in ["budget", "no-room", "bare-pod", "replicas", "grace-period"] {
        let is_judged = [(kind, Said::Yes, true), (kind, Said::No, false)].iter().all(|it| counts.contains_key(it));
        ensure!(is_judged, "the seeds did not show {kind} both ways");
    }
    Ok(())
}

async fn judge(seed: u64, whole_zone: bool, counts: &mut Counts) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    allow_lists(&sandbox, &READS, false).await?;
    let (doomed, workloads) = build(&sandbox, seed, whole_zone).await?;
    let _vacate = sandbox.controller().start().await?;
    settle(&sandbox, &workloads, Stage::Before).await?;
    let scope = if whole_zone { format!("--zone={ZONE}") } else { DOOMED.to_owned() };
    let output = on_laptop(&sandbox, &["risks", &scope, "-o", "json"]).run().await?;
    let answer: Value = serde_json::from_str(&output.stdout).context(output.stderr)?;
    ensure!(answer["unjudged"] == json!([]), "{answer:#}");

    // The zone goes at once, so no replacement may land on a node whose warning is a moment later.
    for node in &doomed[1..] {
        sandbox.patch_node(node, json!({"spec": {"unschedulable": true}})).await?;
    }
    for node in &doomed {
        sandbox.aws.send(messages::spot(&node.instance));
    }
    settle(&sandbox, &workloads, Stage::Draining).await?;
    // Nothing more would happen until the pods' last call, which an older copy of the warning brings on.
    for node in &doomed {
        sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(110)));
    }
    let left = settle(&sandbox, &workloads, Stage::LastCall).await?;
    for pod in left.iter().filter(|pod| is_doomed(pod)) {
        sandbox.pods().delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await?;
    }
    let after = settle(&sandbox, &workloads, Stage::Lost).await?;

    for workload in &workloads {
        let (name, is_own) = (&workload.name, |pod: &&Pod| pod.labels()["app"] == workload.name);
        let is_blocked = left.iter().filter(is_own).any(|pod| is_doomed(pod) && !is_terminating(pod));
        // The stand-in for a kubelet does not use up a grace period, so this goes by the one that the eviction gave.
        let overruns = |event: &Event| {
            matches!(event, Event::PodEvicted { pod, grace_seconds, .. }
                if pod.starts_with(name) && *grace_seconds > WARNING_SECONDS)
        };
        let was_evicted = sandbox.journal.evicted().iter().any(|pod| pod.starts_with(name));
        let serves = workload.kind != Kind::Pod && !workload.is_unready;
        let outcomes = [
            ("budget", Some(is_blocked)),
            ("no-room", Some(after.iter().filter(is_own).any(is_unschedulable))),
            ("bare-pod", Some(!after.iter().any(|pod| is_own(&pod)))),
            ("replicas", Some(serves && sandbox.journal.fewest_ready(name, 1) == 0)),
            ("grace-period", was_evicted.then(|| sandbox.journal.find(overruns).is_some())),
        ];
        for (kind, happened) in outcomes.into_iter().filter_map(|(kind, happened)| Some((kind, happened?))) {
            let said = said(&answer, workload, kind);
            let agrees = said == Said::Maybe || (said == Said::Yes) == happened;
            ensure!(agrees, "{kind}: said {said:?} of {workload:?}\n{answer:#}\n{}", sandbox.journal);
            *counts.entry((kind, said, happened)).or_default() += 1;
        }
    }
    // Where places are said to be too few, the scheduler chooses only whose pod is left out.
    let is_short = risks(&answer).any(|risk| risk["kind"] == "no-room" && risk["severity"] == "warning");
    ensure!(!is_short || after.iter().any(is_unschedulable), "every pod has a place\n{answer:#}");
    Ok(())
}

fn said(answer: &Value, workload: &Workload, kind: &str) -> Said {
    let name = format!("{:?}/{}", workload.kind, workload.name);
    let own = || risks(answer).filter(|risk| risk["workload"] == name);
    // Whatever rests on a replacement is as open as its place.
    let is_open = own().any(|risk| risk["kind"] == "no-room" && risk["severity"] == "note");
    let said = own().filter(|risk| risk["kind"] == kind).map(|risk| match (&risk["certain"], &risk["severity"]) {
        (certain, _) if certain == true => Said::Yes,
        (_, severity) if severity == "note" => Said::No,
        _ => Said::Maybe,
    });
    let rests_on_room = ["no-room", "budget", "replicas"].contains(&kind);
    said.fold(if is_open && rests_on_room { Said::Maybe } else { Said::No }, Said::max)
}

/// Waits until neither the drain nor Kubernetes can get any further, and returns the pods.
async fn settle(sandbox: &Sandbox, workloads: &[Workload], stage: Stage) -> Result<Vec<Pod>> {
    let list = async || anyhow::Ok(sandbox.pods().list(&ListParams::default()).await?.items);
    let is_settled = async || {
        let pods = list().await?;
        let statuses = budgets(sandbox).list(&ListParams::default()).await?;
        for workload in workloads {
            let own: Vec<_> = pods.iter().filter(|pod| pod.labels()["app"] == workload.name).collect();
            let ready = own.iter().filter(|pod| is_ready(pod) && !is_terminating(pod)).count();
            let covering: Vec<_> = statuses.iter().filter(|it| it.name_any().starts_with(&workload.name)).collect();
            // Of several, Kubernetes keeps only one up to date, and goes by none. And it may count a StatefulSet's new
            // pod as disrupted for two minutes, which matters only while there is a pod to evict.
            if let [budget] = covering[..]
                && own.iter().any(|pod| is_doomed(pod) && !is_terminating(pod))
            {
                let status = json!(budget.status);
                let spare = ready.saturating_sub(serde_json::from_value(status["desiredHealthy"].clone())?);
                let is_current = status["currentHealthy"] == ready && status["disruptionsAllowed"] == spare;
                ensure!(is_current && status["disruptedPods"].is_null(), "{} has {status}", budget.name_any());
            }
            ensure_at_rest(sandbox, workload, &own, stage).await.with_context(|| format!("{workload:?}"))?;
        }
        Ok(list().await? == pods)
    };
    sandbox.eventually("the cluster is at rest", is_settled).await?;
    list().await
}

async fn ensure_at_rest(sandbox: &Sandbox, workload: &Workload, pods: &[&Pod], stage: Stage) -> Result<()> {
    let is_detached = |pod: &Pod| pod.annotations().contains_key("vacate.dev/detached");
    let live: Vec<_> = pods.iter().copied().filter(|pod| !is_terminating(pod)).collect();
    let owned = live.iter().filter(|pod| !is_detached(pod)).count();
    ensure!(workload.kind == Kind::Pod || owned == workload.replicas(), "it has {owned} pods");
    for pod in live.iter().copied() {
        let name = pod.name_any();
        ensure!(json!(pod.status)["phase"] == "Running" || is_unschedulable(pod), "{name} is starting");
        if !is_doomed(pod) || stage == Stage::Before {
            continue;
        }
        ensure!(!workload.surges || stage != Stage::Draining || is_detached(pod), "{name} is not detached");
        if is_detached(pod) && live.iter().copied().any(is_unschedulable) {
            ensure!(stage == Stage::Draining, "{name} still waits for its replacement");
            continue;
        }
        let trial = EvictParams {
            post_options: PostParams { dry_run: true, ..PostParams::default() },
            ..EvictParams::default()
        };
        let refusal = sandbox.pods().evict(&name, &trial).await.err().with_context(|| format!("{name} can go"))?;
        ensure!(refusal.to_string().to_lowercase().replace(' ', "").contains("disruptionbudget"), refusal);
    }
    Ok(())
}

fn is_doomed(pod: &Pod) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).is_some_and(|node| node.starts_with(DOOMED))
}

fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

fn has_condition(pod: &Pod, kind: &str, status: &str) -> bool {
    pod.status.iter().flat_map(|it| it.conditions.iter().flatten()).any(|it| it.type_ == kind && it.status == status)
}

fn is_ready(pod: &Pod) -> bool {
    has_condition(pod, "Ready", "True")
}

fn is_unschedulable(pod: &Pod) -> bool {
    has_condition(pod, "PodScheduled", "False")
}
