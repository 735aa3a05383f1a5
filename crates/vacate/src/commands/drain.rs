//! `vacate drain`. The request is a reason in the Node's record, so the command holds nothing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{Cause, Node, Patch, Reason, Stage, Stored, case::Lane};

use super::{
    Exit, connect_cluster,
    consent::Consent,
    existing_node, node_name,
    output::Output,
    progress::{self, Progress},
    restore::{end_reasons, holding},
    retried,
};
use crate::settings::{KubernetesFlags, go::duration};

const REFRESH: Duration = Duration::from_millis(500);
/// A patch fails whenever anyone else has just written to the Node.
const ATTEMPTS: usize = 10;

/// Have the controller cordon and drain a node, which stays so until `vacate restore`; needs only a kubeconfig
///
/// It is the drain that an interruption gets, without a deadline, so disruption budgets hold. The instance is not
/// touched. Leaving the command does not stop the drain. Exits with 3 if the node was not drained, and with 4 if the
/// drain was refused.
///
/// It needs queue mode, but no policy or managed tag, and takes `get` and `patch` on nodes. In JSON, the last line's
/// `result` is drained, cordoned, requested, unanswered, timed-out, ended or refused.
#[derive(Args)]
pub struct Drain {
    /// The Node's name
    #[arg(value_parser = node_name)]
    node: String,
    /// Return once the controller has begun, and do not follow the drain
    #[arg(long)]
    detach: bool,
    /// How long to follow the drain, which goes on afterwards
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    /// How long the controller may take to begin, before the request is withdrawn
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pickup_timeout: Duration,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

impl Drain {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        let node = existing_node(&cluster, &self.node).await?;
        if let Some(why) = objection(&node) {
            return self.conclude("refused", &format!("was not drained: {why}"), Exit::Refused);
        }
        let effect = format!("This evicts the pods on {}, and they do not move back.", self.node);
        if !self.consent.is_given(&cluster, &effect)? {
            return self.conclude("refused", "was not drained: it was not confirmed.", Exit::Refused);
        }
        // The answer may have been long in coming.
        let mut latest = existing_node(&cluster, &self.node).await?;
        for _ in 0..ATTEMPTS {
            if let Some(why) = objection(&latest) {
                return self.conclude("refused", &format!("was not drained: {why}"), Exit::Refused);
            }
            if holding(&latest).any(is_request) {
                return self.follow(&cluster, latest).await;
            }
            let patch = Patch::requesting_drain(&latest, Timestamp::now()).context("the Node names no instance")?;
            let patched = retried(|| cluster.patch_node(&patch, Lane::Mark.into())).await?;
            latest = patched.with_context(|| format!("the Node {} has been deleted", self.node))?;
        }
        bail!("the Node {} keeps changing; try again", self.node)
    }

    async fn follow(&self, cluster: &Cluster, mut node: Arc<Node>) -> Result<Exit> {
        let (name, started, mut shown) = (&self.node, Instant::now(), String::new());
        loop {
            let Some(stage) = holding(&node).find(|reason| is_request(reason)).map(|reason| reason.stage) else {
                return self.conclude("ended", "was restored by someone else.", Exit::Trouble);
            };
            let has_begun = node.stored.record().is_some_and(|record| record.marked.is_some());
            if let Some(progress) = Progress::of(&node).filter(|_| has_begun) {
                let undo = format!("Undo it with `vacate restore {name}`.");
                if stage == Stage::Settled && matches!(progress.phase, "drained" | "cordoned") {
                    return self.conclude(progress.phase, &format!("is {}. {undo}", progress.phase), Exit::Fine);
                } else if stage == Stage::Settled {
                    return self.conclude("ended", &format!("is not drained, but {}.", progress.phase), Exit::Trouble);
                } else if self.detach {
                    return self.conclude("requested", &format!("is being drained. {undo}"), Exit::Fine);
                }
                let progress = progress.with_pods(cluster).await;
                let line = progress.describe();
                if started.elapsed() >= self.timeout {
                    return self.conclude(
                        "timed-out",
                        &format!("is still being drained. {line}. {undo}"),
                        Exit::Trouble,
                    );
                } else if line != shown {
                    self.output.print(&progress, [line.clone()])?;
                    shown = line;
                }
            } else if started.elapsed() >= self.pickup_timeout {
                // Or a controller that comes up hours later would drain a node that nobody is watching.
                end_reasons(cluster, node, is_request).await?;
                let message = "was not drained: no controller in queue mode took the request up, so it is withdrawn. See `vacate status`.";
                return self.conclude("unanswered", message, Exit::Trouble);
            }
            tokio::time::sleep(REFRESH).await;
            match cluster.node(name, Lane::Urgent.into()).await {
                Ok(Some(latest)) if latest.uid == node.uid => node = latest,
                Ok(_) => return self.conclude("ended", "has been deleted.", Exit::Trouble),
                Err(failure) if failure.is_refusal() || started.elapsed() >= self.timeout => return Err(failure.into()),
                // The drain may itself move what the API server is reached through.
                Err(_) => {}
            }
        }
    }

    fn conclude(&self, result: &str, predicate: &str, exit: Exit) -> Result<Exit> {
        let message = format!("{} {predicate}", self.node);
        self.output.print(&json!({"node": self.node, "result": result, "message": message}), [message])?;
        Ok(exit)
    }
}

fn is_request(reason: &Reason) -> bool {
    reason.event.cause == Cause::DrainRequest
}

fn objection(node: &Node) -> Option<String> {
    if let Stored::Unreadable(unreadable) = &node.stored {
        return Some(format!("{}, so it may already be being vacated.", unreadable.1));
    }
    if !node.unschedulable && holding(node).any(|reason| is_request(reason) && reason.stage == Stage::Settled) {
        return Some(format!("it was uncordoned after its last drain. First run `vacate restore {}`.", node.name));
    }
    if holding(node).any(is_request) {
        return None;
    }
    if let Some(reason) = holding(node).next() {
        return Some(format!("it is already being vacated ({}).", progress::name(reason)));
    }
    node.instance().is_none().then(|| "its provider id names no EC2 instance. Use `kubectl drain`.".to_owned())
}
