//! Auto Scaling's lifecycle actions, whose fields are the same by every route.

use super::{
    DecodeError, Decoded,
    decoded::irrelevant,
    fields::{Envelope, Fields},
};
use crate::{Cause, Hook, InstanceEvent, Notice, excerpt};

const TRANSITION: &str = "LifecycleTransition";

pub(super) fn is_action(fields: Option<Fields<'_>>) -> bool {
    fields.is_some_and(|fields| fields.get(TRANSITION).is_some())
}

/// A notification with no `EventBridge` envelope.
pub(super) fn direct(fields: Fields<'_>, envelope: Envelope) -> Result<Decoded, DecodeError> {
    match fields.text("Event") {
        _ if is_action(Some(fields)) => action(fields, envelope),
        Some(event) if event.starts_with("autoscaling:") => Ok(irrelevant(&format!("`{event}` is no lifecycle hook"))),
        _ => Err(DecodeError::UnknownShape),
    }
}

pub(super) fn action(fields: Fields<'_>, Envelope { id, sent }: Envelope) -> Result<Decoded, DecodeError> {
    let cause = match fields.required(TRANSITION)? {
        "autoscaling:EC2_INSTANCE_TERMINATING" => Cause::TerminateHook,
        "autoscaling:EC2_INSTANCE_LAUNCHING" => Cause::LaunchHook,
        test @ "autoscaling:TEST_NOTIFICATION" => return Ok(irrelevant(&format!("`{test}` is no lifecycle hook"))),
        other => {
            let found = excerpt(other, 60);
            return Err(DecodeError::Invalid { field: TRANSITION, expected: "a launch or a termination", found });
        }
    };
    let hook = Hook {
        group: fields.required("AutoScalingGroupName")?.to_owned(),
        name: fields.required("LifecycleHookName")?.to_owned(),
        to_warm_pool: fields.text("Destination") == Some("WarmPool"),
    };
    let event = InstanceEvent { cause: cause(hook), id, sent, deadline: None };
    // Auto Scaling refuses a token of any other length, and takes the instance id in its place.
    let token = fields.text("LifecycleActionToken").filter(|token| token.len() == 36).map(str::to_owned);
    Ok(Decoded::Notices(vec![Notice { token, ..Notice::new(fields.instance("EC2InstanceId")?, event) }]))
}
