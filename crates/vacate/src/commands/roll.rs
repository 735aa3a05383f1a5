//! `vacate roll`. The request is an annotation and the progress is the policy's status, so the command holds nothing.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{
    DisruptionReason,
    policy::{Mode, Policy},
};

use super::{Exit, connect_cluster, consent::Consent, output::Output, retried, standing::Standing};
use crate::settings::KubernetesFlags;

pub(super) const REFRESH: Duration = Duration::from_millis(500);
/// Long enough for a standby to take over from a leader that has died.
pub(super) const PICKUP_TIMEOUT: Duration = Duration::from_secs(30);
const BAR_WIDTH: usize = 24;
pub(super) const UNANSWERED: &str = "no controller has answered for it in 30s; is one running, with --enable-policies?";

/// Replace all of a policy's nodes that are older than now, and show the progress; needs only a kubeconfig
///
/// The controller does the work, within the policy's budgets and windows. Leaving the command does not stop it. Exits
/// with 3 if the roll halts or is called off, and with 4 if the policy cannot roll.
///
/// The request is the policy's annotation vacate.dev/replace-before. Remove that to end the roll after the nodes under
/// way. Running the command again starts over, with the new nodes too, so use --watch to follow a roll.
///
/// It takes `get` and `patch` on disruptionpolicies, which the controller's own account lacks. In JSON, the last line's
/// `result` is requested, complete, halted, stopped, unanswered or refused.
#[derive(Args)]
pub struct Roll {
    /// The disruption policy's name
    policy: String,
    /// Follow the roll that is under way, and ask for no new one
    #[arg(short, long)]
    watch: bool,
    /// Ask for the roll, and do not follow it
    #[arg(long, conflicts_with = "watch")]
    detach: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

/// How far a roll has got.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
struct Tally {
    replaced: usize,
    /// The most nodes that were seen outdated at once.
    total: usize,
    state: String,
    message: String,
}

impl Roll {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        let policy = self.answered_policy(&cluster).await?;
        let refusal = obstacle(&policy)
            .or_else(|| pause(&policy).filter(|_| !self.watch))
            .or_else(|| (!Standing::of(&policy).current).then(|| UNANSWERED.to_owned()));
        if let Some(why) = refusal {
            return self.conclude("refused", &format!("cannot roll: {why}"), &Tally::default(), Exit::Refused);
        }
        if self.watch {
            return self.follow(&cluster, policy.replace_before.is_some()).await;
        }

        let name = &self.policy;
        let effect = format!("This replaces all {} nodes of policy {name}.", policy.status.nodes);
        if !self.consent.is_given(&cluster, &effect)? {
            return self.conclude("refused", "is left as it is.", &Tally::default(), Exit::Refused);
        }
        // Launch times are in whole seconds. Rounding up takes in the newest node, and none of the replacements.
        let before = Timestamp::from_second(Timestamp::now().as_second() + 1)?;
        retried(|| cluster.request_roll(&policy, before)).await?;
        let opens = policy.spec.as_ref().ok().and_then(|spec| spec.next_window(DisruptionReason::Requested, before));
        let when = opens.map(|opens| format!(", once its next window opens at {opens:.0}")).unwrap_or_default();
        let message =
            format!("replaces its nodes from before {before}{when}. Follow it at any time: vacate roll {name} --watch");
        self.conclude("requested", &message, &Tally::default(), Exit::Fine)?;
        if self.detach { Ok(Exit::Fine) } else { self.follow(&cluster, true).await }
    }

    /// Waits a while for a status that is about the present spec: the policy may have been applied a moment ago.
    async fn answered_policy(&self, cluster: &Cluster) -> Result<Policy> {
        let started = Instant::now();
        loop {
            let policy = retried(|| cluster.policy(&self.policy)).await?;
            let policy = policy.with_context(|| format!("there is no DisruptionPolicy named {}", self.policy))?;
            let is_refused = obstacle(&policy).is_some() || (pause(&policy).is_some() && !self.watch);
            if Standing::of(&policy).current || is_refused || started.elapsed() > PICKUP_TIMEOUT {
                return Ok(policy);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }

    async fn follow(&self, cluster: &Cluster, requested: bool) -> Result<Exit> {
        let (mut shown, mut answered) = (Tally::default(), Instant::now());
        let (result, message, exit) = loop {
            tokio::time::sleep(REFRESH).await;
            let policy = match cluster.policy(&self.policy).await {
                Ok(Some(policy)) => policy,
                Ok(None) => break ("stopped", "has been deleted".to_owned(), Exit::Trouble),
                Err(failure) if failure.is_refusal() => return Err(failure.into()),
                // A roll takes long, and may itself move the API server.
                Err(failure) => {
                    self.show(
                        Tally { state: "Unknown".into(), message: failure.message, ..shown.clone() },
                        &mut shown,
                    )?;
                    answered = Instant::now();
                    continue;
                }
            };
            let withdrawn = (requested && policy.replace_before.is_none()).then(|| "the request was withdrawn".into());
            if let Some(why) = obstacle(&policy).or(withdrawn) {
                break ("stopped", format!("has stopped rolling: {why}"), Exit::Trouble);
            }
            let (Standing { current, state, message, .. }, status) = (Standing::of(&policy), &policy.status);
            if !current || status.replace_before != policy.replace_before {
                if answered.elapsed() > PICKUP_TIMEOUT {
                    let message = format!("is still to roll: {UNANSWERED} Is this machine's clock ahead?");
                    break ("unanswered", message, Exit::Trouble);
                }
                continue;
            }
            answered = Instant::now();
            let total = shown.total.max(status.outdated);
            self.show(Tally { replaced: total - status.outdated, total, state, message }, &mut shown)?;
            if let Some(halt) = status.condition("Halted").filter(|halted| halted.is_true()) {
                break ("halted", format!("has halted until this is put right: {}", halt.message), Exit::Trouble);
            }
            // A group's roll lasts until the last replacement is Ready.
            if status.outdated == 0 && status.groups.iter().all(|group| group.roll_started.is_none()) {
                break ("complete", "has no outdated node left.".to_owned(), Exit::Fine);
            }
        };
        if self.output.is_screen() && shown != Tally::default() {
            self.output.print(&(), [String::new()])?;
        }
        self.conclude(result, &message, &shown, exit)
    }

    fn show(&self, tally: Tally, shown: &mut Tally) -> io::Result<()> {
        if tally == *shown {
            return Ok(());
        }
        *shown = tally;
        let Tally { replaced, total, message, .. } = &*shown;
        let line = format!("{replaced} of {total} replaced; {message}");
        if self.output.is_screen() {
            return Output::overwrite(&format!("{} {line}", bar(*replaced, *total)));
        }
        let mut data = json!(shown);
        data["policy"] = json!(self.policy);
        self.output.print(&data, [line])
    }

    fn conclude(&self, result: &str, predicate: &str, tally: &Tally, exit: Exit) -> Result<Exit> {
        let (policy, Tally { replaced, total, .. }) = (&self.policy, tally);
        let message = format!("Policy {policy} {predicate}");
        let data =
            json!({"policy": policy, "result": result, "message": message, "replaced": replaced, "total": total});
        self.output.print(&data, [message])?;
        Ok(exit)
    }
}

/// Why waiting would bring no roll.
fn obstacle(policy: &Policy) -> Option<String> {
    let Standing { state, message, .. } = Standing::of(policy);
    match &policy.spec {
        Err(error) => Some(format!("it is invalid: {error}")),
        Ok(spec) if spec.replacement.is_none() => Some("it has no spec.replacement; `replacement: {}` will do".into()),
        Ok(spec) if spec.mode == Mode::Observe => Some("its mode is Observe".into()),
        Ok(_) => matches!(state.as_str(), "NoGroups" | "NoNodes" | "GroupTaken" | "OtherManager").then_some(message),
    }
}

/// Why no new roll may be asked for, although one under way can be followed.
fn pause(policy: &Policy) -> Option<String> {
    let by_mode = policy.spec.as_ref().is_ok_and(|spec| spec.mode == Mode::Paused);
    let paused = |until| format!("it is paused until {until}; `vacate resume {}` ends that", policy.name);
    policy.pause(Timestamp::now()).map(paused).or_else(|| by_mode.then(|| "its mode is Paused".to_owned()))
}

fn bar(done: usize, total: usize) -> String {
    let filled = done.saturating_mul(BAR_WIDTH).checked_div(total).unwrap_or(BAR_WIDTH);
    format!("[{:-<BAR_WIDTH$}]", "#".repeat(filled))
}

#[cfg(test)]
mod tests {
    use super::bar;

    #[test]
    fn the_bar_is_full_only_when_nothing_is_left() {
        assert_eq!(bar(0, 3), "[------------------------]");
        assert_eq!(bar(99, 100), "[#######################-]");
        assert_eq!([bar(3, 3), bar(0, 0)], ["[########################]"; 2]);
    }
}
