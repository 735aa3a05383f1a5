//! What the controller may do in AWS.
//!
//! A read is simply tried. Any other action is tried on something that does not exist, so that it can have no effect:
//! AWS then either denies it or finds fault with the request. It may look for faults first, so that proves nothing.
//! Terminating and launching are never tried.

use std::{collections::BTreeMap, slice, time::Duration};

use futures::future::join_all;
use vacate_aws::Aws;
use vacate_core::{CallResult, CatalogKey, Failure, FailureKind, Hook, InstanceId, policy::GroupSelector};

use super::{
    finding::{Finding, Topic},
    needs::{Action, Need, Permission},
};
use crate::commands::{output::some, retried};

const CREDENTIALS: Topic = Topic("credentials");
const REACH: Topic = Topic("aws");
const IAM: Topic = Topic("iam");

/// As a receipt handle, a hook's name, a cluster's name.
const MADE_UP: &str = "vacate-check";
const ANY_TYPE: &str = "m5.large";
const NO_INSTANCE: &str = "i-00000000000000000";
const NO_TOKEN: &str = "00000000-0000-0000-0000-000000000000";

/// The groups that the controller acts on.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    pub with_nodes: &'a [&'a str],
    pub under_policies: &'a [&'a str],
}

impl Action {
    fn service(self) -> &'static str {
        match self {
            Self::ReceiveMessage | Self::DeleteMessage | Self::ChangeMessageVisibility => "sqs",
            Self::DescribeInstances
            | Self::DescribeInstanceStatus
            | Self::DescribeSpotInstanceRequests
            | Self::DescribeSpotPriceHistory
            | Self::DescribeInstanceTypes
            | Self::CreateFleet
            | Self::DescribeLaunchTemplates
            | Self::DescribeLaunchTemplateVersions => "ec2",
            Self::DescribeTargetGroups | Self::DescribeTargetHealth => "elasticloadbalancing",
            Self::GetProducts => "pricing",
            _ => "autoscaling",
        }
    }

    fn name(self) -> String {
        format!("{}:{self:?}", self.service())
    }

    /// The groups to try it for, if IAM can allow it for some and not for others.
    fn scope(self, groups: Groups<'_>) -> Option<&[&str]> {
        match self {
            Self::CompleteLifecycleAction | Self::RecordLifecycleActionHeartbeat => Some(groups.with_nodes),
            Self::EnterStandby | Self::ExitStandby => Some(groups.under_policies),
            // Only a real instance, group or template would show whether these are allowed, and could take effect.
            Self::TerminateInstanceInAutoScalingGroup | Self::LaunchInstances | Self::CreateFleet => Some(&[]),
            _ => None,
        }
    }

    async fn probe(self, aws: &Aws, queue_url: &str, group: &str) -> CallResult<()> {
        let instance = InstanceId::parse(NO_INSTANCE).expect("it is well-formed");
        let (ids, receipts) = (slice::from_ref(&instance), [MADE_UP.to_owned()]);
        let hook = Hook { group: group.to_owned(), name: MADE_UP.to_owned(), to_warm_pool: false };
        let token = Some(NO_TOKEN.to_owned());
        let queue = aws.queue(queue_url.to_owned());
        let instances = aws.instances(MADE_UP.to_owned(), None);
        match self {
            Self::ReceiveMessage => aws.probe_receive(queue_url).await,
            Self::DeleteMessage => of_batch(queue.delete(&receipts).await),
            Self::ChangeMessageVisibility => of_batch(queue.hide(&receipts, Duration::ZERO).await),
            Self::DescribeInstances => aws.probe_instances().await,
            Self::DescribeInstanceStatus => instances.scheduled_events().await.map(drop),
            Self::DescribeSpotInstanceRequests => aws.interrupted_spot_requests().await.map(drop),
            Self::DescribeSpotPriceHistory => aws.look_up(&CatalogKey::Spot(ANY_TYPE.to_owned())).await.map(drop),
            Self::DescribeInstanceTypes => aws.look_up(&CatalogKey::InstanceType(ANY_TYPE.to_owned())).await.map(drop),
            Self::GetProducts => aws.look_up(&CatalogKey::OnDemand(ANY_TYPE.to_owned())).await.map(drop),
            Self::DescribeAutoScalingInstances => aws.group_members(ids).await.map(drop),
            Self::DescribeTags => aws.group_is_tagged_for(group, MADE_UP).await.map(drop),
            Self::DescribeLifecycleHooks => aws.terminate_hooks(group).await.map(drop),
            Self::CompleteLifecycleAction => {
                aws.complete_hook(&instance, &hook, token).await.and_then(|_| inconclusive())
            }
            Self::RecordLifecycleActionHeartbeat => {
                aws.heartbeat(&instance, &hook, token).await.and_then(|_| inconclusive())
            }
            Self::DescribeTargetGroups => aws.target_groups().await.map(drop),
            Self::DescribeTargetHealth => aws.probe_target_health().await,
            Self::DescribeAutoScalingGroups => aws
                .groups(&[GroupSelector { names: vec![group.to_owned()], ..GroupSelector::default() }], None)
                .await
                .map(drop),
            Self::DescribeInstanceRefreshes => aws.is_refreshing(group).await.map(drop),
            Self::DescribeLaunchTemplates => aws.probe_launch_templates().await,
            Self::DescribeLaunchTemplateVersions => aws.probe_launch_template_versions().await,
            Self::DescribePolicies => aws.has_scaling_policy(group).await.map(drop),
            Self::DescribeScalingActivities => aws.launch_failure(group).await.map(drop),
            Self::EnterStandby => aws.probe_enter_standby(&instance, group).await,
            Self::ExitStandby => aws.probe_exit_standby(&instance, group).await,
            Self::TerminateInstanceInAutoScalingGroup | Self::LaunchInstances | Self::CreateFleet => inconclusive(),
        }
    }
}

fn inconclusive() -> CallResult<()> {
    Err(Failure::new(FailureKind::Rejected, "only a real instance would tell"))
}

/// The made-up entry fails, in a call that has succeeded.
fn of_batch(answers: Vec<CallResult<()>>) -> CallResult<()> {
    answers.into_iter().filter(|it| !it.as_ref().is_err_and(|it| it.message == "ReceiptHandleIsInvalid")).collect()
}

/// One action, tried.
struct Trial<'a> {
    need: Need,
    action: Action,
    /// The groups that it was denied for, if it was tried for each.
    denied_for: Vec<&'a str>,
    /// Its most telling failure.
    failure: Option<Failure>,
    /// No group was known to try it for.
    untried: bool,
}

impl<'a> Trial<'a> {
    async fn make(need: Need, action: Action, aws: &Aws, queue_url: &str, groups: Groups<'a>) -> Self {
        let scope = action.scope(groups);
        let any = [groups.with_nodes.iter().chain(groups.under_policies).next().copied().unwrap_or(MADE_UP)];
        let groups = scope.unwrap_or(&any);
        let answers = join_all(groups.iter().map(|group| retried(|| action.probe(aws, queue_url, group)))).await;
        let is_denied = |failure: &Failure| failure.kind == FailureKind::Denied;
        let denied = groups.iter().zip(&answers).filter(|(_, answer)| answer.as_ref().is_err_and(is_denied));
        let denied_for = denied.map(|(group, _)| *group).filter(|_| scope.is_some()).collect();
        let failure = answers.into_iter().filter_map(Result::err).max_by_key(|it| (is_denied(it), !it.is_refusal()));
        Self { need, action, denied_for, failure, untried: groups.is_empty() }
    }

    fn unanswered(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|failure| failure.kind == FailureKind::Unavailable)
    }

    fn denial(&self) -> Option<Finding> {
        self.failure.as_ref().filter(|failure| failure.kind == FailureKind::Denied)?;
        let (name, feature) = (self.action.name(), self.need.feature);
        let scope = if self.denied_for.is_empty() { String::new() } else { format!(" on {}", some(&self.denied_for)) };
        let fix = format!("Allow {name} in the policy of the controller's IAM role.");
        Some(IAM.problem(self.need.severity, format!("{name} is denied{scope}, needed for {feature}"), fix))
    }
}

/// Probes every action that is needed.
pub async fn check(aws: &Aws, queue_url: &str, needs: Vec<Need>, groups: Groups<'_>) -> Vec<Finding> {
    let trials = needs.into_iter().filter_map(|need| match need.permission {
        Permission::Iam(action) => Some(Trial::make(need, action, aws, queue_url, groups)),
        _ => None,
    });
    let trials = join_all(trials).await;

    // Whether credentials are absent or rejected, no call gets any further, and only the text tells.
    let mut unanswered = trials.iter().filter_map(Trial::unanswered);
    let answered = trials.iter().any(|trial| !trial.untried && trial.unanswered().is_none());
    if let Some(failure) = unanswered.find(|failure| !answered && failure.message.contains("credential")) {
        let fix = "Give the controller's ServiceAccount an IAM role, by IRSA or Pod Identity. Elsewhere, set AWS_PROFILE \
                   (after `aws sso login`, if it takes that) or the AWS_ACCESS_KEY_ID variables.";
        return vec![CREDENTIALS.fail(&failure.message, fix), IAM.unknown("there are no credentials to try")];
    }
    let mut findings =
        vec![if answered { CREDENTIALS.ok("AWS accepts them") } else { CREDENTIALS.unknown("no service answers") }];

    let outages: BTreeMap<_, _> =
        trials.iter().filter_map(|trial| Some((trial.action.service(), trial.unanswered()?))).collect();
    findings.extend(outages.iter().map(|(service, failure)| {
        let fix = format!("Check aws-region, aws-endpoint, and the way to {service}: DNS, proxy, NAT or VPC endpoint.");
        REACH.fail(format!("{service} does not answer: {failure}"), fix)
    }));
    findings.extend(trials.iter().filter_map(Trial::denial));

    let undenied = trials.iter().filter(|trial| trial.denial().is_none());
    let (passed, untold): (Vec<_>, Vec<_>) = undenied.partition(|trial| trial.failure.is_none() && !trial.untried);
    if !untold.is_empty() {
        let names: Vec<_> = untold.iter().map(|trial| trial.action.name()).collect();
        findings.push(IAM.unknown(format!("not denied, and not shown to be allowed: {}", names.join(", "))));
    }
    if !passed.is_empty() {
        findings.push(IAM.ok(format!("{} of {} actions are allowed", passed.len(), trials.len())));
    }
    findings
}
