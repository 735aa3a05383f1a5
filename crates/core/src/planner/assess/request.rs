//! Whether an instance is to be replaced because someone has asked for that one.

use super::MemberView;
use crate::{
    DisruptionReason, Node,
    planner::PlanInput,
    policy::{Policy, ReplaceRequest, RequestState},
};

pub fn assess(member: &mut MemberView<'_>, input: &PlanInput<'_>, policy: &Policy) {
    let before = policy.status.requests.iter().find(|it| it.instance == member.instance);
    let was = |state| before.is_some_and(|before| before.state == state);
    let listed = policy.status.retirement(&member.instance);
    let Some(request) = policy.requests.get(&member.instance) else {
        let is_undone = listed.is_none() && !member.is_recorded_as_retiring();
        let is_withdrawn = (was(RequestState::Accepted) || was(RequestState::Withdrawn)) && !is_undone;
        member.request = is_withdrawn.then_some((RequestState::Withdrawn, None));
        return;
    };
    let has_begun = listed.is_some_and(|it| it.reason == DisruptionReason::Requested)
        && before.is_some_and(|before| before.state == RequestState::Accepted && before.node == request.node);
    let answer = policy.answer(&member.instance);
    member.request = match answer.map(|answer| answer.state) {
        // These are final, even if the instance comes back from a warm pool or loses its real Node.
        Some(RequestState::Done | RequestState::Refused) => answer.map(|it| (it.state, it.message.clone())),
        _ if has_begun => Some((RequestState::Accepted, None)),
        // A Node is deleted before its group has let go of the instance.
        Some(RequestState::Accepted) if member.lifecycle.is_leaving() || member.is_off() => {
            Some((RequestState::Accepted, None))
        }
        _ if member.facts.is_none() => None,
        _ => match refusal(member, input, request) {
            None => Some((RequestState::Accepted, None)),
            why => Some((RequestState::Refused, why)),
        },
    };
}

fn refusal(member: &MemberView<'_>, input: &PlanInput<'_>, request: &ReplaceRequest) -> Option<String> {
    let instance = &member.instance;
    if request.has_expired(input.now) {
        Some("the request has expired".to_owned())
    } else if !is_own_node(member, input, &request.node) {
        Some(format!("{} is not known to be the Node of {instance}", request.node))
    } else if let Some(manager) = member.group.manager() {
        Some(format!("group {} is left to {manager}", member.group.name))
    } else if !member.covered {
        Some(format!("{instance} lacks the managed tag, does not match nodeSelector, or is of the control plane"))
    } else {
        let is_reused = member.group.warm_pool && member.born > request.requested;
        is_reused.then(|| format!("{instance} has come from the warm pool since the request"))
    }
}

/// A kubelet registers with any provider id it likes. So the Node must have the instance's name, or be the only one
/// that claims it.
fn is_own_node(member: &MemberView<'_>, input: &PlanInput<'_>, name: &str) -> bool {
    let Some(info) = &member.facts else { return false };
    let is_newest = |node: &Node| member.node.is_some_and(|newest| newest.name == node.name);
    let claims: Vec<_> =
        input.nodes.iter().filter(|it| is_newest(it) || it.belongs_to(&member.instance, info)).collect();
    let has_its_name = |node: &Node| [info.host(), Some(member.instance.as_str())].contains(&Some(node.host()));
    claims.iter().any(|node| node.name == name && (claims.len() == 1 || has_its_name(node)))
}
