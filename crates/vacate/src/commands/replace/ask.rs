//! Finding the policy that will replace a node.
//!
//! Only the controller knows whose group an instance is in. So every policy that acts is asked, and the request is taken
//! back from those that refuse.

use std::time::Instant;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use vacate_cluster::Cluster;
use vacate_core::{
    InstanceId,
    policy::{Mode, Policy, ReplaceRequest, RequestState},
};

use crate::commands::{
    retried,
    roll::{PICKUP_TIMEOUT, REFRESH, UNANSWERED},
};

/// For each policy. All of an object's annotations share 256 KiB.
const MAX_REQUESTS: usize = 100;

/// Why a policy is not to be asked about this Node.
pub fn obstacle(policy: &Policy, instance: &InstanceId, node: &str) -> Option<String> {
    let now = Timestamp::now();
    let open = || policy.requests.iter().filter(|(instance, _)| !is_over(policy, instance, now));
    match (&policy.spec, policy.pause(now)) {
        (Err(error), _) => Some(format!("it is invalid: {error}")),
        (_, Some(until)) => Some(format!("it is {}", until.message())),
        (Ok(spec), _) if spec.mode != Mode::Act => Some(format!("its mode is {:?}", spec.mode)),
        _ => match open().find(|(other, _)| *other == instance) {
            Some((_, other)) => (other.node != node).then(|| format!("it replaces {instance} as {}", other.node)),
            None => (open().count() >= MAX_REQUESTS).then(|| format!("it has {MAX_REQUESTS} requests already")),
        },
    }
}

/// Whether nothing more will come of a request.
fn is_over(policy: &Policy, instance: &InstanceId, now: Timestamp) -> bool {
    let has_expired = policy.requests.get(instance).is_none_or(|request| request.has_expired(now));
    match policy.answer(instance) {
        Some(answer) => answer.state != RequestState::Accepted,
        None => has_expired && policy.status.retirement(instance).is_none(),
    }
}

/// The policy that has accepted the request, or why each has not.
pub async fn ask(
    cluster: &Cluster,
    policies: &[&Policy],
    instance: &InstanceId,
    node: &str,
) -> Result<Result<String, Vec<String>>> {
    let request = ReplaceRequest { node: node.to_owned(), requested: Timestamp::now() };
    let answers = join_all(policies.iter().map(|policy| ask_one(cluster, policy, instance, &request))).await;
    let answers: Vec<_> = policies.iter().map(|policy| &policy.name).zip(answers).collect();
    // Its work has begun, so another policy's error must not hide it.
    if let Some((name, _)) = answers.iter().find(|(_, refusal)| matches!(refusal, Ok(None))) {
        return Ok(Ok((*name).clone()));
    }
    let refusals = answers.into_iter().map(|(name, why)| Ok(format!("policy {name}: {}", why?.unwrap_or_default())));
    refusals.collect::<Result<_>>().map(Err)
}

/// Returns why the policy has not accepted the request, if it has not.
async fn ask_one(
    cluster: &Cluster,
    policy: &Policy,
    instance: &InstanceId,
    request: &ReplaceRequest,
) -> Result<Option<String>> {
    // The controller may write only the status, so each request clears the old ones away. If that fails, the next does.
    if let Ok(Some(current)) = cluster.policy(&policy.name).await {
        let over: Vec<_> = current.requests.keys().filter(|it| is_over(&current, it, request.requested)).collect();
        if !over.is_empty() {
            drop(cluster.remove_requests(&current, &over).await);
        }
    }
    retried(|| cluster.set_request(policy, instance, Some(request))).await?;
    let refusal = refusal(cluster, &policy.name, instance).await;
    if refusal.is_some() {
        let earlier = policy.requests.get(instance).filter(|_| !is_over(policy, instance, request.requested));
        retried(|| cluster.set_request(policy, instance, earlier)).await?;
    }
    Ok(refusal)
}

async fn refusal(cluster: &Cluster, name: &str, instance: &InstanceId) -> Option<String> {
    let (started, mut silence) = (Instant::now(), UNANSWERED.to_owned());
    while started.elapsed() < PICKUP_TIMEOUT {
        tokio::time::sleep(REFRESH).await;
        let Ok(Some(policy)) = cluster.policy(name).await else { continue };
        match policy.answer(instance) {
            Some(answer) if answer.state == RequestState::Refused => {
                return Some(answer.message.clone().unwrap_or_default());
            }
            Some(_) => return None,
            None if !policy.requests.contains_key(instance) => return Some("the request was withdrawn".to_owned()),
            None => {}
        }
        if let Some(condition) = policy.status.condition("Progressing").filter(|it| it.trouble().is_some()) {
            silence.clone_from(&condition.message);
        }
    }
    Some(silence)
}
