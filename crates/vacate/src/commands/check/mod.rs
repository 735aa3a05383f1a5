//! `vacate check`. No finding depends on more than it must, so that one denial or outage hides few others.

mod capacity;
mod controller;
mod finding;
mod history;
mod hooks;
mod iam;
mod imds;
mod needs;
mod nodes;
mod notices;
mod policies;
mod queue;
mod rbac;
mod surge;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vacate_aws::Aws;
use vacate_cluster::{Cluster, ServiceAccount};
use vacate_core::{CallResult, Node, policy::Policy};
use vacate_webhook::Webhook;

use self::{
    finding::{Finding, Topic, Verdict},
    needs::needs,
};
use super::{
    Exit, connect_aws, connect_cluster,
    output::{Output, table},
    retried,
};
use crate::settings::{Flags, ImdsSettings, ModeSettings, QueueSettings, Settings};

const SETTINGS: Topic = Topic("settings");
const KUBERNETES: Topic = Topic("kubernetes");
const ROUTING: Topic = Topic("event-rules");
const UNREACHED: &str = "the API server cannot be asked";

/// Verify the controller, its settings, the queue, permissions, nodes, hooks and policies; changes nothing
///
/// Takes the controller's settings, and is best run in its pod: `kubectl exec deploy/vacate -- /vacate check`. It
/// receives no message. In IMDS mode, it verifies the metadata service and the one Node. Exits with 3 if a check fails.
///
/// Settings that the controller gets as arguments must be repeated. IAM and RBAC are verified for the caller. Writes to
/// AWS are probed with requests that cannot take effect, which may show as errors in the account's audit log; a denial
/// is then certain, and anything else is `unknown`. Terminating, launching, admission policies, event rules and the
/// queue's policy are never tested.
#[derive(Args)]
pub struct Check {
    /// Verify the RBAC permissions of this account, and not the caller's
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service_account: Option<ServiceAccount>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

/// What the cluster has, for the checks in AWS to go by.
#[derive(Default)]
struct Contents {
    /// None if there is no API server to ask.
    nodes: Option<CallResult<Vec<Arc<Node>>>>,
    policies: Vec<Policy>,
}

impl Check {
    pub async fn run(&self) -> Result<Exit> {
        let findings = match self.flags.log_level().and_then(|_| self.flags.settings()) {
            Ok(settings) => match &settings.mode {
                ModeSettings::Queue(queue) => self.examine_queue_mode(&settings, queue).await,
                ModeSettings::Imds(imds) => self.examine_imds_mode(&settings, imds).await,
            },
            Err(error) => vec![unusable(&error)],
        };
        let passed = findings.iter().all(|finding| finding.result != Verdict::Fail);
        self.output.print(&json!({"passed": passed, "findings": findings}), lines(&findings))?;
        Ok(if passed { Exit::Fine } else { Exit::Trouble })
    }

    async fn examine_imds_mode(&self, settings: &Settings, imds: &ImdsSettings) -> Vec<Finding> {
        let reached = reach(settings).await;
        let of_node = imds::check(imds, reached.as_ref().ok().map(|(cluster, _)| cluster)).await;
        let in_cluster = self.examine_access(&reached, settings, &[]).await;
        [examine_settings(settings), in_cluster, of_node].into_iter().flatten().collect()
    }

    async fn examine_queue_mode(&self, settings: &Settings, queue: &QueueSettings) -> Vec<Finding> {
        let aws = connect_aws(queue).await;
        let ((in_cluster, contents), of_queue) =
            tokio::join!(self.examine_cluster(settings, &queue.url), queue::check(&aws, queue));
        let of_fleet = examine_fleet(&aws, settings, &queue.url, contents).await;
        let routing = ROUTING.unknown("whether EventBridge sends events to the queue is not visible from here");
        let mut findings: Vec<_> =
            [examine_settings(settings), in_cluster, of_queue, vec![routing], of_fleet].into_iter().flatten().collect();
        // Someone who has been paged needs these first.
        findings.sort_by_key(|it| ![controller::CONTROLLER.0, queue::BACKLOG.0].contains(&it.check));
        findings
    }

    async fn examine_cluster(&self, settings: &Settings, queue_url: &str) -> (Vec<Finding>, Contents) {
        let reached = reach(settings).await;
        let Ok((cluster, _)) = &reached else {
            let mut findings = self.examine_access(&reached, settings, &[]).await;
            findings.push(controller::CONTROLLER.unknown(UNREACHED));
            return (findings, Contents::default());
        };
        let mut findings = controller::check(cluster, settings, queue_url).await;
        let (of_policies, policies) = policies::check(cluster, settings).await;
        findings.extend(self.examine_access(&reached, settings, &policies).await);
        findings.extend(of_policies);
        findings.extend(policies::check_crd(cluster, settings).await);
        (findings, Contents { nodes: Some(retried(|| cluster.find_nodes(|_| true)).await), policies })
    }

    /// What the controller can do in the cluster.
    async fn examine_access(&self, reached: &Reached, settings: &Settings, policies: &[Policy]) -> Vec<Finding> {
        let fix = "Check the kubeconfig or the pod's ServiceAccount token, and the way to the API server.";
        let (cluster, caller) = match reached {
            Ok(reached) => reached,
            Err(error) => return vec![KUBERNETES.fail(format!("{error:#}"), fix), rbac::RBAC.unknown(UNREACHED)],
        };
        let (mut findings, needs) = (vec![KUBERNETES.ok("the API server answers")], needs(settings, policies));
        findings.extend(rbac::check(cluster, settings, &needs, caller, self.service_account.as_ref()).await);
        findings.extend(surge::check(cluster, settings).await);
        findings.extend(history::check(cluster, settings).await);
        findings
    }
}

/// The cluster, and who the caller is there.
type Reached = Result<(Cluster, String)>;

async fn reach(settings: &Settings) -> Reached {
    let cluster = connect_cluster(&settings.connection).await?;
    let caller = retried(|| cluster.user()).await?;
    Ok((cluster, caller))
}

fn unusable(error: &anyhow::Error) -> Finding {
    SETTINGS.fail(format!("{error:#}"), "Correct it: the controller does not start with this.")
}

fn examine_settings(settings: &Settings) -> Vec<Finding> {
    let doubts = settings.warnings.iter().map(|warning| SETTINGS.warn(warning, "Correct or remove the setting."));
    let mut findings: Vec<_> = doubts.collect();
    // Starting it reads its URL, headers and template, and posts nothing.
    if let Some(Err(error)) = settings.webhook.clone().map(|config| Webhook::start(config, |_| {})) {
        findings.push(unusable(&error.into()));
    }
    if settings.case.dry_run {
        findings.push(SETTINGS.warn("dry-run is set, so no node is drained", "Unset it when the trial is over."));
    }
    if findings.is_empty() {
        findings.push(SETTINGS.ok("valid"));
    }
    findings
}

/// From the Nodes to their instances, and from those to their groups.
async fn examine_fleet(aws: &Aws, settings: &Settings, queue_url: &str, contents: Contents) -> Vec<Finding> {
    let Contents { nodes, policies } = contents;
    let listed = nodes.as_ref().and_then(|nodes| nodes.as_deref().ok());
    let (of_nodes, instances) = match &nodes {
        Some(Ok(nodes)) => nodes::check(aws, settings, nodes).await,
        unlisted => {
            let why = unlisted
                .as_ref()
                .and_then(|it| it.as_ref().err())
                .map_or("the Nodes cannot be listed", |it| &it.message);
            ([nodes::PROVIDER_IDS, nodes::TAGS].map(|topic| topic.unknown(why)).into(), None)
        }
    };
    let managed = instances.as_deref().unwrap_or_default();
    let (of_policies, plan) = policies::check_groups(aws, settings, &policies, listed, managed).await;
    let covered: Vec<_> = plan.groups.iter().map(String::as_str).collect();
    let groups: BTreeSet<_> = managed.iter().filter_map(|info| info.group.as_deref()).collect();
    let names: Vec<_> = groups.into_iter().collect();
    let mut of_notices = notices::check(aws, settings, managed, &plan).await;
    of_notices.extend(capacity::spot_requests(settings, managed));
    let of_hooks = async {
        match instances {
            Some(_) => hooks::check(aws, settings, &names).await,
            None => vec![hooks::HOOKS.unknown("the nodes' groups are not known")],
        }
    };
    let groups = iam::Groups { with_nodes: &names, under_policies: &covered };
    let (of_iam, of_hooks) = tokio::join!(iam::check(aws, queue_url, needs(settings, &policies), groups), of_hooks);
    [of_iam, of_nodes, of_hooks, of_notices, of_policies].into_iter().flatten().collect()
}

fn lines(findings: &[Finding]) -> Vec<String> {
    let rows = findings.iter().flat_map(|Finding { check, result, detail, fix }| {
        let fix = fix.as_ref().map(|fix| [String::new(), String::new(), format!("Fix: {fix}")]);
        [[result.to_string(), (*check).to_owned(), detail.clone()]].into_iter().chain(fix)
    });
    let count = |verdict| findings.iter().filter(|finding| finding.result == verdict).count();
    let [failed, warned, unknown] = [Verdict::Fail, Verdict::Warn, Verdict::Unknown].map(count);
    let mut lines = table(["RESULT", "CHECK", "DETAIL"], rows);
    lines.extend([String::new(), format!("Failures: {failed}. Warnings: {warned}. Not verified: {unknown}.")]);
    lines
}
