//! One drill, from its notice to the restored node.

use std::{
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::future::select_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use vacate_aws::Aws;
use vacate_cluster::Cluster;
use vacate_core::{InstanceId, Node, Outcome, Stage, TimeExt, case::Lane};

use crate::{
    commands::{
        Exit,
        drill_notice::DrillNotice,
        existing_node,
        output::{Output, brief},
        progress::{self, Progress},
        restore::{end_reasons, holding, remains},
        retried,
    },
    settings::{QueueSettings, Settings, go::duration},
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Options {
    /// How long the whole drill may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    /// How long the controller may take to mark the node
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pickup_timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

pub struct Run<'a> {
    options: &'a Options,
    settings: &'a Settings,
    queue: &'a QueueSettings,
    aws: Aws,
    cluster: Cluster,
    /// As last seen.
    node: Arc<Node>,
    instance: InstanceId,
    notice: DrillNotice,
    started: Instant,
}

enum Ending {
    /// The controller did all that its settings ask.
    Done(Outcome),
    Unanswered,
    TimedOut,
    Interrupted,
    /// The node has a real reason now.
    Overtaken(&'static str),
    /// Someone else ended the drill.
    Ended,
}

impl<'a> Run<'a> {
    pub fn new(
        options: &'a Options,
        settings: &'a Settings,
        queue: &'a QueueSettings,
        aws: Aws,
        cluster: Cluster,
        node: Arc<Node>,
        instance: InstanceId,
    ) -> Self {
        let notice = DrillNotice::new(instance.clone(), Timestamp::now().plus(options.timeout));
        Self { options, settings, queue, aws, cluster, node, instance, notice, started: Instant::now() }
    }

    pub async fn perform(mut self) -> Result<Exit> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>().context("cannot listen")?;
        self.announce().await?;
        let timeout = self.options.timeout;
        let ending = tokio::select! {
            ending = self.follow() => ending,
            () = tokio::time::sleep(timeout) => Ending::TimedOut,
            _ = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => Ending::Interrupted,
        };
        let took = self.started.elapsed();
        let state = self.restore().await?;

        let exit = if matches!(ending, Ending::Done(_)) { Exit::Fine } else { Exit::Trouble };
        let (result, summary) = self.explain(&ending, took).await;
        self.say(&format!("{summary} {state}"), json!({"result": result}));
        Ok(exit)
    }

    async fn announce(&self) -> Result<()> {
        match self.send(&self.notice.announcement()).await {
            Ok(()) => self.say(&format!("Sent a maintenance notice for {}.", self.instance), json!({})),
            Err(failure) if failure.is_refusal() => {
                bail!("{failure}. A drill needs sqs:SendMessage on the queue, which the controller itself does not")
            }
            Err(failure) => {
                // It may have arrived all the same.
                drop(self.send(&self.notice.withdrawal()).await);
                bail!("{failure}. Should the notice have arrived, `vacate restore {}` ends it", self.node.name)
            }
        }
        Ok(())
    }

    async fn send(&self, body: &str) -> vacate_core::CallResult<()> {
        retried(|| self.aws.send_message(&self.queue.url, body)).await
    }

    /// Shows each change until the drill is decided.
    async fn follow(&mut self) -> Ending {
        let mut shown = String::new();
        loop {
            let (line, data) = match self.cluster.node(&self.node.name, Lane::Urgent.into()).await {
                Ok(Some(node)) if node.uid == self.node.uid => {
                    self.node = node;
                    if let Some(ending) = self.ending() {
                        return ending;
                    }
                    match Progress::of(&self.node).filter(|_| self.stage().is_some()) {
                        Some(progress) => {
                            let progress = progress.with_pods(&self.cluster).await;
                            (progress.describe(), json!(progress))
                        }
                        None => Default::default(),
                    }
                }
                Ok(_) => return Ending::Ended,
                Err(failure) => (format!("Cannot see the node: {failure}"), json!({})),
            };
            if line != shown && !line.is_empty() {
                self.say(&line, data);
                shown = line;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn stage(&self) -> Option<Stage> {
        let record = self.node.stored.record()?;
        record.reasons.iter().find(|reason| self.notice.caused(reason)).map(|reason| reason.stage)
    }

    fn ending(&self) -> Option<Ending> {
        if let Some(real) = holding(&self.node).find(|reason| !self.notice.caused(reason)) {
            return Some(Ending::Overtaken(progress::name(real)));
        }
        match self.stage() {
            None => (self.started.elapsed() >= self.options.pickup_timeout).then_some(Ending::Unanswered),
            Some(Stage::Scheduled | Stage::Open) => None,
            Some(Stage::Settled) => {
                let cordoned = self.node.stored.record()?.reported.contains(&Outcome::Cordoned);
                Some(Ending::Done(if cordoned { Outcome::Cordoned } else { Outcome::Drained }))
            }
            Some(Stage::Ended) => Some(Ending::Ended),
        }
    }

    /// Ends the drill's own reason, and says how that leaves the node.
    ///
    /// The withdrawal deals with a notice that is still on its way, and the patch with a controller that is down.
    async fn restore(&self) -> Result<String> {
        let name = &self.node.name;
        let withdrawn = self.send(&self.notice.withdrawal()).await;
        let patched = async {
            let node = existing_node(&self.cluster, name).await?;
            end_reasons(&self.cluster, node, |reason| self.notice.caused(reason)).await
        };
        let node = patched.await.with_context(|| format!("{name} may still be marked; run `vacate restore {name}`"))?;
        let seen = node.stored.record().is_some_and(|record| record.reasons.iter().any(|it| self.notice.caused(it)));
        Ok(match withdrawn {
            _ if holding(&node).next().is_some() => "The node stays marked.".to_owned(),
            _ if seen => format!("The node is restored.{}", remains(&node)),
            Ok(()) => "The notice is withdrawn.".to_owned(),
            Err(failure) => bail!("the notice cannot be withdrawn, and may yet have {name} drained: {failure}"),
        })
    }

    async fn explain(&self, ending: &Ending, took: Duration) -> (&'static str, String) {
        let took = brief(took);
        let waiting_for = self.node.stored.record().and_then(|record| record.waiting_for.as_deref());
        match ending {
            Ending::Done(outcome) => (outcome.name(), format!("Passed: {} in {took}.", outcome.name())),
            Ending::TimedOut if self.stage().is_some() => {
                let obstacle = waiting_for.unwrap_or("pods to stop, or a controller that is down");
                ("timed-out", format!("Not drained in {took}, waiting for {obstacle}."))
            }
            Ending::Unanswered | Ending::TimedOut => {
                ("unanswered", format!("No controller marked the node in {took}: {}.", self.diagnose().await))
            }
            Ending::Interrupted => ("interrupted", "Interrupted.".to_owned()),
            Ending::Overtaken(reason) => ("overtaken", format!("Another reason has arrived: {reason}.")),
            Ending::Ended => ("ended", "The drill was ended from outside.".to_owned()),
        }
    }

    /// The likeliest reason why a notice came to nothing.
    async fn diagnose(&self) -> String {
        let (Settings { managed_tag, case, .. }, queue) = (self.settings, self.queue);
        let instances = self.aws.instances(managed_tag.clone(), None);
        let (described, attributes) =
            tokio::join!(instances.describe(slice::from_ref(&self.instance)), self.aws.queue_attributes(&queue.url));
        let managed = described.map(|found| found.get(&self.instance).map(|info| (info.managed, info.manager)));
        match (managed, attributes.unwrap_or_default()) {
            (Ok(None), _) => format!("EC2 tells of no {} in this account and in {}", self.instance, queue.region),
            (_, queue) if !queue.delay.is_zero() => format!("the queue delays messages by {}", brief(queue.delay)),
            // One of them may be the withdrawal, sent just now.
            (_, queue) if queue.waiting > 1 => {
                "messages wait on the queue, so nothing is reading it. See that the controller runs, with this queue-url"
                    .to_owned()
            }
            (Ok(Some((false, Some(other)))), _) if !case.ignore_managed_tag => format!("it is left to {other}"),
            (Ok(Some((false, _))), _) if !case.ignore_managed_tag => format!("its instance lacks the tag {managed_tag}"),
            _ => "the controller may be down, in a dry run or unable to patch Nodes, or something else may read the \
                  queue. See its log, and `vacate check`"
                .to_owned(),
        }
    }

    fn say(&self, message: &str, mut data: Value) {
        let elapsed = self.started.elapsed();
        data["node"] = self.node.name.as_str().into();
        data["seconds"] = elapsed.as_secs().into();
        data["message"] = message.into();
        // With nobody left to read it, the node must still be restored.
        drop(self.options.output.print(&data, [format!("{:>6}  {message}", brief(elapsed))]));
    }
}
