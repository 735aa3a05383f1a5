//! `vacate pause` and `vacate resume`. A pause is an annotation, so it holds whether or not a controller is running.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{
    TimeExt, parse_duration,
    policy::{Mode, PausedUntil, Policy},
};

use super::{
    Exit, connect_cluster,
    consent::Consent,
    output::{Output, some},
    retried,
};
use crate::settings::KubernetesFlags;

const REFRESH: Duration = Duration::from_millis(200);
/// A running controller answers within a second.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

/// Stop planned work at once, also in mid-drain; needs only a kubeconfig
///
/// Rolls, scale-down and repair stop where they are, and go on after `vacate resume`. Interruptions and AWS's other
/// notices are still handled. The pause outlasts restarts, and applying the policy again.
///
/// Nodes that were being drained are uncordoned, but an instance in Standby stays there and scale-down keeps its taint.
/// Afterwards time limits start afresh, and gates are asked again. The pause is the policy's annotation
/// vacate.dev/paused-until, so a policy that is created later is not paused.
///
/// It takes `get`, `list` and `patch` on disruptionpolicies, which the controller's own account lacks. Exits with 3 if
/// no controller confirms the pause, which holds all the same. In JSON, `result` is paused, resumed, unchanged, failed
/// or refused.
#[derive(Args)]
pub struct Pause {
    /// End the pause after this long, such as 30m, 2h or 3d
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

/// Let planned work go on after `vacate pause`; needs only a kubeconfig
#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
struct Target {
    /// The disruption policy's name; all policies if there is none
    policy: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

/// What became of one policy.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    policy: String,
    /// `paused`, `resumed`, `unchanged` or `failed`.
    result: &'static str,
    paused_until: Option<String>,
    /// A controller has said that it goes by this.
    confirmed: bool,
    message: String,
}

impl Pause {
    pub async fn run(&self) -> Result<Exit> {
        // Whole seconds, as the annotation has them.
        let end = |length| Timestamp::from_second(Timestamp::now().plus(length).as_second());
        let until = self.length.map(end).transpose()?.map_or(PausedUntil::Resumed, PausedUntil::Time);
        self.target.set(Some(until)).await
    }
}

impl Resume {
    pub async fn run(&self) -> Result<Exit> {
        self.target.set(None).await
    }
}

impl Target {
    async fn set(&self, until: Option<PausedUntil>) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        let policies = self.policies(&cluster).await?;
        if policies.is_empty() {
            let message = format!("Cluster {} has no DisruptionPolicy, and so no planned work.", cluster.name());
            return self.conclude("unchanged", &message, &[], Exit::Fine);
        }
        let names = some(&policies.iter().map(|policy| &policy.name).collect::<Vec<_>>());
        let effect = match until {
            Some(until) => format!("This stops the planned work of {names} until {until}."),
            None => format!("This lets the planned work of {names} go on."),
        };
        if !self.consent.is_given(&cluster, &effect)? {
            return self.conclude("refused", "Nothing was changed.", &[], Exit::Refused);
        }

        let outcomes = join_all(policies.iter().map(|policy| change(&cluster, policy, until))).await;
        let results: Vec<_> = outcomes.iter().map(|outcome| outcome.result).collect();
        let result = ["failed", "paused", "resumed"].into_iter().find(|it| results.contains(it)).unwrap_or("unchanged");
        let lines: Vec<_> = outcomes.iter().map(|outcome| outcome.message.as_str()).collect();
        // A release from before pauses goes on with its work, and so does one that cannot read the policies.
        let is_in_doubt = outcomes.iter().any(|outcome| outcome.result == "paused" && !outcome.confirmed);
        let exit =
            self.conclude(result, &lines.join("\n"), &outcomes, if is_in_doubt { Exit::Trouble } else { Exit::Fine })?;
        if result == "failed" {
            bail!("not every policy could be changed");
        }
        Ok(exit)
    }

    async fn policies(&self, cluster: &Cluster) -> Result<Vec<Policy>> {
        let Some(name) = &self.policy else { return Ok(retried(|| cluster.policies()).await?.unwrap_or_default()) };
        let policy = retried(|| cluster.policy(name)).await?;
        Ok(vec![policy.with_context(|| format!("there is no DisruptionPolicy named {name}"))?])
    }

    fn conclude(&self, result: &str, message: &str, policies: &[Outcome], exit: Exit) -> Result<Exit> {
        let data = json!({"result": result, "message": message, "policies": policies});
        self.output.print(&data, message.lines().map(str::to_owned))?;
        Ok(exit)
    }
}

async fn change(cluster: &Cluster, policy: &Policy, until: Option<PausedUntil>) -> Outcome {
    let (name, before) = (&policy.name, policy.pause(Timestamp::now()));
    let outcome = |result, until: Option<PausedUntil>, confirmed, message| Outcome {
        policy: name.clone(),
        result,
        paused_until: until.map(|until| until.to_string()),
        confirmed,
        message,
    };
    if let Err(failure) = retried(|| cluster.set_pause(policy, until)).await {
        return outcome("failed", before, false, format!("Policy {name} could not be changed: {failure}"));
    }
    let confirmation = if before.or(until).is_some() { confirmation(cluster, name, until).await } else { None };
    let (result, state) = match (until, before) {
        (Some(until), _) => ("paused", format!("is {}", confirmation.clone().unwrap_or_else(|| until.message()))),
        (None, Some(_)) => ("resumed", "is resumed".to_owned()),
        (None, None) => ("unchanged", "was not paused".to_owned()),
    };
    let mode = policy.spec.as_ref().ok().map(|spec| spec.mode).filter(|mode| *mode != Mode::Act && until.is_none());
    let remarks = [
        before
            .filter(|it| until.is_some_and(|until| until != *it))
            .map(|it| format!(" It was paused until {it} before.")),
        mode.map(|mode| format!(" It still starts nothing, as its spec.mode is {mode:?}.")),
        (confirmation.is_none() && result != "unchanged")
            .then(|| " It is stored, but no controller has confirmed it: see `vacate status`.".to_owned()),
    ];
    let remarks: String = remarks.into_iter().flatten().collect();
    outcome(result, until, confirmation.is_some(), format!("Policy {name} {state}.{remarks}"))
}

/// Waits for the status to show this pause, or none, and returns what it says.
async fn confirmation(cluster: &Cluster, name: &str, until: Option<PausedUntil>) -> Option<String> {
    let confirmed = |policy: Policy| {
        let paused = policy.status.condition("Paused")?;
        let agrees = until.map_or(!paused.is_true(), |until| paused.message.starts_with(&until.message()));
        agrees.then(|| paused.message.clone())
    };
    let started = Instant::now();
    while started.elapsed() < CONFIRMATION_TIMEOUT {
        tokio::time::sleep(REFRESH).await;
        if let Some(message) = cluster.policy(name).await.ok().flatten().and_then(confirmed) {
            return Some(message);
        }
    }
    None
}

fn length(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).filter(|length| length.as_secs() > 0).ok_or("it must be a duration such as 30m, 2h or 3d")
}
