//! `vacate restore`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{
    Cause, Node, Patch, Phase, RECORD_ANNOTATION, Reason, Record, Retirement, Stage, Stored, case::Lane, excerpt,
};

use super::{Exit, connect_cluster, consent::Consent, existing_node, node_name, output::Output, progress, retried};
use crate::settings::KubernetesFlags;

/// A patch fails whenever anyone else has just written to the Node.
const ATTEMPTS: usize = 10;

/// Stop a node's drain and lift the marks that vacate put on it; needs only a kubeconfig
///
/// Anyone else's cordon, taint or label stays, and so does maintenance that is not yet due. Exits with 4 if it refuses.
///
/// Forcing does not save the instance, and leaves any lifecycle hook unanswered. An unreadable record is always
/// refused, as nothing says which marks can go. The command never calls AWS, so it brings no instance back from
/// Standby: set the policy's mode to Observe for that.
///
/// It takes `get` and `patch` on nodes. In JSON, `result` is restored, unchanged, overtaken or refused.
#[derive(Args)]
pub struct Restore {
    /// The Node's name
    #[arg(value_parser = node_name)]
    node: String,
    /// Restore it even if its instance is going away, or a policy is retiring it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

impl Restore {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        let before = existing_node(&cluster, &self.node).await?;
        let name = &self.node;
        if let Some(why) = self.objection(&before) {
            return self.report("refused", &format!("{name} was not restored: {why}"), Exit::Refused);
        }
        let ended: Vec<_> = holding(&before).collect();
        if ended.is_empty() {
            let message = format!("{name} has no marks of vacate's.{}", remains(&before));
            return self.report("unchanged", &message, Exit::Fine);
        }
        let names: Vec<_> = ended.iter().map(|reason| progress::name(reason)).collect();
        let effect = format!("This restores {name} from {}, so that pods can land on it again.", names.join(", "));
        if !self.consent.is_given(&cluster, &effect)? {
            return self.report("refused", &format!("{name} was not restored: it was not confirmed."), Exit::Refused);
        }
        // Only these were judged. One that arrives in the meantime keeps the node.
        let judged = |reason: &Reason| ended.iter().any(|it| is_same(it, reason));
        let after = end_reasons(&cluster, Arc::clone(&before), judged).await?;
        if let Some(reason) = holding(&after).next() {
            let message = format!("{name} stays marked: {} has just been announced.", progress::name(reason));
            return self.report("overtaken", &message, Exit::Trouble);
        }
        let caveats = retirement(&before).map(caveats).unwrap_or_default();
        let message = format!("{name} is restored from {}.{}{caveats}", names.join(", "), remains(&after));
        self.report("restored", &message, Exit::Fine)
    }

    fn objection(&self, node: &Node) -> Option<String> {
        if let Stored::Unreadable(unreadable) = &node.stored {
            return Some(format!(
                "{}, so which marks are vacate's is not known. Lift them with kubectl, and remove the annotation \
                 {RECORD_ANNOTATION}.",
                unreadable.1
            ));
        }
        if let Some(kind) = node.stored.record().and_then(Record::unknown_reason) {
            return Some(format!(
                "a later release of vacate has given it a reason of the kind {:?}, and which marks that needs is not \
                 known. Restore it with that release.",
                excerpt(kind, 100)
            ));
        }
        if self.force {
            return None;
        }
        let doom = holding(node).filter(|reason| reason.event.cause.is_unavoidable());
        let Some(reason) = doom.max_by_key(|reason| reason.stage == Stage::Open) else {
            // Only the controller can also take the instance out of Standby.
            return retirement(node).map(|Retirement { policy, why, .. }| {
                format!(
                    "policy {policy} is retiring it ({why:?}), and would start over. Set the policy's mode to Observe, \
                     and the controller puts its nodes back in service. Pass --force to lift the marks all the same."
                )
            });
        };
        Some(match reason.event.cause.terminate_hook().filter(|_| reason.stage == Stage::Open) {
            Some(hook) => format!(
                "group {} waits for the hook {}, and removes the instance when that expires, drained or not. \
                 Pass --force to restore it all the same.",
                hook.group, hook.name
            ),
            None => format!(
                "its instance is going away ({}), along with any pod that lands on it. Pass --force to restore it all \
                 the same.",
                progress::name(reason)
            ),
        })
    }

    fn report(&self, result: &str, message: &str, exit: Exit) -> Result<Exit> {
        self.output.print(&json!({"node": self.node, "result": result, "message": message}), [message.to_owned()])?;
        Ok(exit)
    }
}

/// Ends the reasons that `ends` picks, and returns the Node as that leaves it.
pub async fn end_reasons(cluster: &Cluster, mut node: Arc<Node>, ends: impl Fn(&Reason) -> bool) -> Result<Arc<Node>> {
    for _ in 0..ATTEMPTS {
        let due = holding(&node).any(&ends);
        let Some(patch) = Patch::restoring(&node, Timestamp::now(), &ends).filter(|_| due) else { return Ok(node) };
        let patched = retried(|| cluster.patch_node(&patch, Lane::Mark.into())).await?;
        node = patched.with_context(|| format!("the Node {} has been deleted", node.name))?;
    }
    bail!("the Node {} keeps changing; try again", node.name)
}

/// The reasons for which a node is kept empty, or is on its way to that.
pub fn holding(node: &Node) -> impl Iterator<Item = &Reason> {
    let reasons = node.stored.record().into_iter().flat_map(|record| &record.reasons);
    reasons.filter(|reason| reason.keeps_cordoned() || progress::is_retiring(reason))
}

fn retirement(node: &Node) -> Option<&Retirement> {
    holding(node).find_map(|reason| reason.event.cause.retirement())
}

/// What lifting a retirement's marks does not undo.
fn caveats(&Retirement { ref policy, phase, launch_first, .. }: &Retirement) -> String {
    if phase >= Phase::Terminating {
        " Its instance may already be terminating.".to_owned()
    } else if launch_first && phase >= Phase::Launching {
        format!(
            " Its instance may be in Standby, and policy {policy} then retires it even while Paused. If the policy or \
             the controller is gone, run `aws autoscaling exit-standby`."
        )
    } else {
        format!(" Policy {policy} may start on it again, unless you run `vacate pause {policy}`.")
    }
}

/// What is still to be said of a node that vacate no longer holds.
pub fn remains(node: &Node) -> String {
    let mut ahead = node.stored.record().into_iter().flat_map(|record| record.at(Stage::Scheduled));
    let scheduled = ahead.any(|reason| matches!(reason.event.cause, Cause::ScheduledChange(_)));
    let detached = node.stored.record().is_some_and(|record| record.detached_pods);
    let remarks = [
        (detached, " Its detached pods have no owner until a running controller gives them back."),
        (node.unschedulable, " It stays cordoned, which is not vacate's doing."),
        (scheduled, " It will still be drained ahead of its scheduled maintenance."),
    ];
    remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)).collect()
}

fn is_same(a: &Reason, b: &Reason) -> bool {
    a.event.id == b.event.id && a.event.cause.kind() == b.event.cause.kind()
}
