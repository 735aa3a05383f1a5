//! `vacate replace`. The request is an annotation on a policy, never on the Node, which its kubelet could write.

mod ask;
mod follow;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{
    InstanceId, Phase,
    policy::{Policy, RequestState},
};

use self::follow::{Ending, follow};
use super::{Exit, connect_cluster, consent::Consent, existing_node, node_name, output::Output, retried};
use crate::settings::KubernetesFlags;

/// Have the controller replace one node now, and show the progress; needs only a kubeconfig
///
/// It goes as in a roll of the policy that has its group: the replacement first, within the budgets and through the
/// gates, but at any time of day. Leaving the command does not stop it. Exits with 3 if it halts or is called off, and
/// with 4 if no policy will replace the node.
///
/// A request that has not begun in 24 hours expires. Cancelling one whose instance is in Standby raises the group's
/// desired capacity by one.
///
/// It takes `get`, `list` and `patch` on disruptionpolicies, which the controller's own account lacks. In JSON, the
/// last line's `result` is requested, complete, halted, stopped, withdrawn, unchanged or refused.
#[derive(Args)]
pub struct Replace {
    /// The Node's name
    #[arg(value_parser = node_name)]
    node: String,
    /// Ask for the replacement, and do not follow it
    #[arg(long)]
    detach: bool,
    /// Withdraw the request, and put the node back to work if it has not been terminated
    #[arg(long, conflicts_with = "detach")]
    cancel: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

impl Replace {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        let policies = retried(|| cluster.policies()).await?.unwrap_or_default();
        if self.cancel {
            return self.withdraw(&cluster, &policies).await;
        }
        let node = &self.node;
        let Some(instance) = &existing_node(&cluster, node).await?.instance() else {
            return self.refuse(None, &["its provider id names no EC2 instance".to_owned()]);
        };
        let (mut acting, mut causes) = (Vec::new(), Vec::new());
        for policy in &policies {
            match ask::obstacle(policy, instance, node) {
                Some(why) => causes.push(format!("policy {}: {why}", policy.name)),
                None => acting.push(policy),
            }
        }
        causes.extend(policies.is_empty().then(|| "there is no DisruptionPolicy".to_owned()));
        if acting.is_empty() {
            return self.refuse(Some(instance), &causes);
        }
        // The controller would act on the request, and the command would take its silence for a refusal.
        if cluster.drops_from_policy_status("requests").await {
            let why = "the DisruptionPolicy CRD is too old to hold the answer; apply the chart's crds/ folder";
            return self.refuse(Some(instance), &[why.to_owned()]);
        }
        let effect = format!("This drains {node}, and has its instance {instance} terminated and replaced.");
        if !self.consent.is_given(&cluster, &effect)? {
            return self.conclude(Some(instance), None, ("refused", "stays as it is.".to_owned(), Exit::Refused));
        }
        let policy = match ask::ask(&cluster, &acting, instance, node).await? {
            Ok(policy) => policy,
            Err(refusals) => return self.refuse(Some(instance), &[causes, refusals].concat()),
        };
        let message = format!("is to be replaced by policy {policy}. To call that off: vacate replace {node} --cancel");
        self.conclude(Some(instance), Some(&policy), ("requested", message, Exit::Fine))?;
        if self.detach {
            return Ok(Exit::Fine);
        }
        self.conclude(Some(instance), Some(&policy), follow(&cluster, &self.output, &policy, instance, node).await?)
    }

    /// Goes by the name in the request, as the Node may be gone.
    async fn withdraw(&self, cluster: &Cluster, policies: &[Policy]) -> Result<Exit> {
        let all = policies.iter().flat_map(|policy| policy.requests.iter().map(move |request| (policy, request)));
        let requests: Vec<_> =
            all.filter(|(_, (_, it))| it.node == self.node).map(|(policy, (id, _))| (policy, id)).collect();
        let Some(&(policy, instance)) =
            requests.iter().max_by_key(|(policy, id)| policy.status.retirement(id).is_some())
        else {
            return self.conclude(None, None, ("unchanged", "has no request to withdraw.".to_owned(), Exit::Fine));
        };
        if policy.answer(instance).is_some_and(|answer| answer.state == RequestState::Done) {
            let ending = ("refused", "has been replaced already.".to_owned(), Exit::Refused);
            return self.conclude(Some(instance), Some(&policy.name), ending);
        }
        let effect = format!("This calls off the replacement of {} ({instance}).", self.node);
        if !self.consent.is_given(cluster, &effect)? {
            return self.conclude(Some(instance), None, ("refused", "keeps its request.".to_owned(), Exit::Refused));
        }
        for (policy, instance) in &requests {
            retried(|| cluster.set_request(policy, instance, None)).await?;
        }
        let remark = match policy.status.retirement(instance) {
            Some(it) if it.phase >= Phase::Terminating => " That may be too late: its termination has been asked for.",
            Some(it) if it.launch_first && it.phase >= Phase::Launching => {
                " It leaves Standby, which raises its group's desired capacity by one."
            }
            _ => "",
        };
        let message = format!("has had its request withdrawn.{remark}");
        self.conclude(Some(instance), Some(&policy.name), ("withdrawn", message, Exit::Fine))
    }

    fn refuse(&self, instance: Option<&InstanceId>, causes: &[String]) -> Result<Exit> {
        let (causes, node) = (causes.join("; "), &self.node);
        let message =
            format!("cannot be replaced ({causes}). To move its pods and keep the instance: vacate drain {node}");
        self.conclude(instance, None, ("refused", message, Exit::Refused))
    }

    fn conclude(&self, instance: Option<&InstanceId>, policy: Option<&str>, ending: Ending) -> Result<Exit> {
        let (node, (result, predicate, exit)) = (&self.node, ending);
        let message = format!("{node}{} {predicate}", instance.map(|id| format!(" ({id})")).unwrap_or_default());
        let data = json!({"node": node, "instance": instance, "policy": policy, "result": result, "message": message});
        self.output.print(&data, [message])?;
        Ok(exit)
    }
}
