//! The real binary, through seeded notices, kills and faults, checked against its invariants.
//!
//! A seed fixes what is done and when. How the processes interleave is up to the machine, so a failure may take a few
//! runs of its seed to repeat.

mod cast;
mod invariants;
mod schedule;

use std::{collections::BTreeMap, fmt::Write, os::unix::process::ExitStatusExt, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use self::{
    cast::{Cast, DELETED, GUARDED, UNCORDONED},
    invariants::Leftovers,
    schedule::{GUARDED_RESOURCES, Notice, Step},
};
use crate::{
    Controller, ControllerBuilder, DeletedNode, Event, Sandbox, Verdict, Webhook,
    aws::Transition,
    messages::{self, Message},
    wait,
};

/// How long the controller has, once all faults have ended, to do what it owes.
const SETTLING: Duration = Duration::from_secs(60);
const REFUND: &str = "a budget is refunded for the cut-off eviction of";

/// Runs one seed, and says in a line what happened. An error has the seed, the journal and the controllers' logs.
pub async fn run(seed: u64) -> Result<String> {
    let sandbox = Sandbox::start().await?;
    play(&sandbox, seed).await.map_err(|error| {
        let mut report = format!("seed {seed} failed: {error:#}\n--- journal\n{}", sandbox.journal);
        for (id, log) in sandbox.logs.lock().iter() {
            let _ = write!(report, "--- controller {id}\n{}{}", log.stdout(), log.stderr());
        }
        anyhow!(report)
    })
}

async fn play(sandbox: &Sandbox, seed: u64) -> Result<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let cast = Cast::assemble(sandbox, &mut rng).await?;
    // With no ports to listen on, a restart cannot lose one to another program.
    let launcher = sandbox.controller().envs([
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "3"),
        ("SWEEP_INTERVAL", "2s"),
        ("LIFECYCLE_HOOK_NAMES", "drain"),
        ("ENABLE_PROBES_SERVER", "false"),
        ("ENABLE_PROMETHEUS_SERVER", "false"),
    ]);
    let mut webhooks = BTreeMap::new();
    for resource in GUARDED_RESOURCES {
        webhooks.insert(resource, sandbox.add_webhook(resource, Verdict::Allow).only_for_controller().await?);
    }
    let controller = launcher.spawn()?;
    let mut run = Run { sandbox, cast: &cast, launcher, controller, webhooks, deleted: None, sent: Vec::new() };
    wait::until("it polls the queue", wait::PATIENCE, || async { Ok(sandbox.aws.calls("sqs") > 0) }).await?;

    let (mut clock, mut previous) = (Instant::now(), Duration::ZERO);
    for (at, step) in schedule::draw(&mut rng) {
        // A slow step puts off the later ones, rather than bunching them.
        sleep_until(clock + at.saturating_sub(previous)).await;
        run.take(step).await?;
        (clock, previous) = (Instant::now(), at);
    }

    let calm = Instant::now();
    loop {
        run.ensure_alive()?;
        refund_cut_evictions(sandbox).await?;
        let leftovers = Leftovers::gather(sandbox, &cast).await?;
        let journal = sandbox.journal.since(0);
        let (broken, owed) = (invariants::broken(&cast, &journal), invariants::owed(&cast, &journal, &leftovers));
        ensure!(broken.is_empty(), "{}", broken.join("; "));
        if owed.is_empty() {
            return Ok(summary(sandbox, calm.elapsed()));
        }
        ensure!(calm.elapsed() < SETTLING, "{SETTLING:?} after the last fault, {}", owed.join("; "));
        sleep(Duration::from_millis(500)).await;
    }
}

/// An eviction that is cut off between the API server's two writes is charged to its budget, although its pod stays.
/// Kubernetes refunds that after two minutes, and this does so sooner.
async fn refund_cut_evictions(sandbox: &Sandbox) -> Result<()> {
    const SURELY_CUT: Duration = Duration::from_secs(6);
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(sandbox.client.clone());
    for budget in budgets.list(&ListParams::default()).await? {
        let charged = budget.status.iter().flat_map(|status| status.disrupted_pods.iter().flatten());
        for (pod, _) in charged.filter(|(_, since)| since.0 + SURELY_CUT < Timestamp::now()) {
            sandbox.journal.note(format!("{REFUND} {pod}"));
            let refund = Patch::Merge(json!({"status": {"disruptedPods": {pod: null}}}));
            budgets.patch_status(&budget.name_any(), &PatchParams::default(), &refund).await?;
        }
    }
    Ok(())
}

fn summary(sandbox: &Sandbox, settling: Duration) -> String {
    let journal = &sandbox.journal;
    format!(
        "{} messages, {} hooks completed, {} evictions and {} cut off, {} restarts; settled in {settling:.1?}",
        journal.count(|event| matches!(event, Event::MessageSent { .. })),
        journal.count(|event| matches!(event, Event::HookCompleted { .. })),
        journal.evicted().len(),
        journal.count(|event| matches!(event, Event::Note(text) if text.starts_with(REFUND))),
        sandbox.logs.lock().len() - 1,
    )
}

struct Run<'a> {
    sandbox: &'a Sandbox,
    cast: &'a Cast,
    launcher: ControllerBuilder<'a>,
    controller: Controller,
    webhooks: BTreeMap<&'static str, Webhook>,
    deleted: Option<DeletedNode<'a>>,
    sent: Vec<Message>,
}

impl Run<'_> {
    async fn take(&mut self, step: Step) -> Result<()> {
        let Sandbox { aws, proxy, .. } = self.sandbox;
        self.ensure_alive()?;
        match step {
            Step::Notify(subject, notice) => self.notify(self.cast.instance(subject), notice),
            Step::Duplicate(pick) if !self.sent.is_empty() => drop(aws.send(&self.sent[pick % self.sent.len()])),
            Step::Duplicate(_) => {}
            Step::ExpireMessages => aws.expire_messages(),
            Step::Join => {
                self.sandbox.journal.record(invariants::joining(self.cast));
                self.sandbox.join(&self.cast.newcomer.instance).await?;
            }
            Step::LiftBudget => self.sandbox.remove_budget(GUARDED).await?,
            Step::Kill { down } => {
                self.controller.kill();
                self.restart(down).await?;
            }
            Step::Terminate { down } => {
                let status = self.controller.terminate().await?;
                // A process that has only just started has no handler yet.
                ensure!(status.success() || status.signal() == Some(Signal::TERM.as_raw()), "SIGTERM led to {status}");
                self.restart(down).await?;
            }
            Step::AwsFault(scope, fault) => aws.inject(scope, fault),
            Step::AwsRecovers(scope) => aws.recover(scope),
            Step::FailBatchEntries(entries) => aws.fail_batch_entries(entries),
            Step::ApiOutage => proxy.outage(),
            Step::ApiHang => proxy.hang(),
            Step::ApiRecovers => proxy.recover(),
            Step::Admission(resource, verdict) => self.webhooks[resource].set(verdict),
            Step::DeleteNode => self.deleted = Some(self.sandbox.delete_node(&self.cast.doomed[DELETED]).await?),
            Step::RegisterAgain => self.deleted.take().context("no Node is deleted")?.register_again().await?,
            Step::Uncordon => {
                self.sandbox
                    .patch_node(&self.cast.doomed[UNCORDONED], json!({"spec": {"unschedulable": null}}))
                    .await?;
            }
        }
        Ok(())
    }

    fn notify(&mut self, id: &str, notice: Notice) {
        let aws = &self.sandbox.aws;
        let message = match notice {
            Notice::Spot => messages::spot(id),
            Notice::Rebalance => messages::rebalance(id),
            Notice::ShuttingDown => {
                self.sandbox.witness.deadline_has_come(id);
                messages::state_change(id, "shutting-down")
            }
            Notice::ScaleIn => messages::hook(&aws.start_lifecycle(id, Transition::Terminate)),
            Notice::LostScaleIn => return drop(aws.start_lifecycle(id, Transition::Terminate)),
            Notice::Launch => messages::hook(&aws.start_lifecycle(id, Transition::Launch)),
        };
        aws.send(&message);
        self.sent.push(message);
    }

    async fn restart(&mut self, down: Duration) -> Result<()> {
        sleep(down).await;
        self.controller = self.launcher.spawn()?;
        self.sandbox.journal.note(format!("controller {} starts", self.controller.id()));
        Ok(())
    }

    fn ensure_alive(&self) -> Result<()> {
        self.controller.exit_status().map_or(Ok(()), |status| Err(anyhow!("the controller ended by itself: {status}")))
    }
}
