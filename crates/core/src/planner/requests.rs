//! The answers to the requests to replace one node.

use super::draft::Draft;
use crate::{
    InstanceId,
    policy::{ReplaceRequest, RequestState, RequestStatus},
};

pub(super) fn answers(draft: &Draft<'_>) -> Vec<RequestStatus> {
    let (view, policy) = (draft.view, draft.view.policy);
    let is_withdrawn = |before: &&RequestStatus| {
        let state = || view.member(&before.instance)?.request_state();
        state() == Some(RequestState::Withdrawn)
    };
    let withdrawn = policy.status.requests.iter().filter(is_withdrawn);
    let withdrawn = withdrawn.map(|before| RequestStatus { state: RequestState::Withdrawn, ..before.clone() });
    policy.requests.iter().filter_map(|(instance, request)| answer(draft, instance, request)).chain(withdrawn).collect()
}

fn answer(draft: &Draft<'_>, instance: &InstanceId, request: &ReplaceRequest) -> Option<RequestStatus> {
    let (view, before) = (draft.view, draft.view.policy.answer(instance));
    let (group, (state, message)) = match (view.member(instance), before) {
        (Some(member), _) => match &member.request {
            Some(verdict) => (Some(member.group.name.clone()), verdict.clone()),
            // EC2 has yet to tell of it.
            None => return before.cloned(),
        },
        (None, Some(RequestStatus { state: RequestState::Accepted | RequestState::Done, group: Some(group), .. }))
            if view.group(group).is_some() =>
        {
            // The gate after termination may be still to agree.
            let state = if draft.disruption(instance).is_some() { RequestState::Accepted } else { RequestState::Done };
            (Some(group.clone()), (state, None))
        }
        (None, _) => (None, (RequestState::Refused, Some(format!("{instance} is in none of its groups")))),
    };
    let ReplaceRequest { node, requested } = request.clone();
    Some(RequestStatus { instance: instance.clone(), node, requested, group, state, message })
}
