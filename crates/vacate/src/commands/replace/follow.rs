//! Following one node's replacement, in its policy's status.

use anyhow::Result;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{
    InstanceId, Phase,
    policy::{Mode, Policy, RequestState},
};

use crate::commands::{Exit, output::Output, roll::REFRESH, standing::Standing};

/// The result in one word, the rest of a sentence about the node, and the exit code.
pub type Ending = (&'static str, String, Exit);

pub async fn follow(
    cluster: &Cluster,
    output: &Output,
    name: &str,
    instance: &InstanceId,
    node: &str,
) -> Result<Ending> {
    let (mut shown, mut is_terminated) = (String::new(), false);
    loop {
        let (phase, message) = match cluster.policy(name).await {
            Ok(Some(policy)) => {
                let phase = policy.status.retirement(instance).map(|it| it.phase);
                let state = policy.answer(instance).map(|answer| answer.state);
                // Anyone's next request clears away one that is done.
                let is_cleared = !policy.requests.contains_key(instance) && phase.is_none();
                is_terminated = state == Some(RequestState::Done)
                    || phase >= Some(Phase::Terminating)
                    || (is_terminated && is_cleared);
                if let Some(ending) = ending(&policy, instance, is_terminated) {
                    // The next request would clear it away too, so a failure costs nothing.
                    if matches!(state, Some(RequestState::Done | RequestState::Refused)) {
                        drop(cluster.set_request(&policy, instance, None).await);
                    }
                    return Ok(ending);
                }
                let idle = if is_terminated { "Terminated" } else { "Waiting" };
                (phase.map_or_else(|| idle.to_owned(), |phase| format!("{phase:?}")), Standing::of(&policy).message)
            }
            Ok(None) => return Ok(("stopped", format!("stays: policy {name} has been deleted."), Exit::Trouble)),
            Err(failure) if failure.is_refusal() => return Err(failure.into()),
            // The node may be the API server's.
            Err(failure) => ("Unknown".to_owned(), failure.message),
        };
        let line = format!("{phase}: {message}");
        if line != shown {
            let data = json!({"node": node, "instance": instance, "policy": name, "phase": phase, "message": message});
            output.print(&data, [line.clone()])?;
            shown = line;
        }
        tokio::time::sleep(REFRESH).await;
    }
}

fn ending(policy: &Policy, instance: &InstanceId, is_terminated: bool) -> Option<Ending> {
    let (name, retirement) = (&policy.name, policy.status.retirement(instance));
    let stopped = |why: &str| Some(("stopped", format!("is no longer being replaced: {why}."), Exit::Trouble));
    // Another node's halt does not stop one that has begun.
    let is_ours =
        |message: &str| retirement.is_none_or(|it| message.contains(it.node.as_deref().unwrap_or(instance.as_str())));
    if let Some(halt) = policy.status.condition("Halted").filter(|it| it.is_true() && is_ours(&it.message)) {
        return Some(("halted", format!("waits until this is put right: {}", halt.message), Exit::Trouble));
    }
    if is_terminated && retirement.is_none() {
        // With `TerminateFirst`, the new node is still to come.
        let is_complete = Standing::of(policy).state != "AwaitingReplacements";
        return is_complete.then(|| ("complete", "is replaced.".to_owned(), Exit::Fine));
    }
    match (&policy.spec, policy.answer(instance)) {
        (Err(error), _) => stopped(&format!("policy {name} is invalid: {error}")),
        (Ok(spec), _) if spec.mode == Mode::Observe => stopped(&format!("the mode of policy {name} is Observe")),
        (_, Some(answer)) => answer.message.as_deref().and_then(stopped),
        _ if !policy.requests.contains_key(instance) && !is_terminated => stopped("the request was withdrawn"),
        _ => None,
    }
}
