//! Events from `aws.ec2`.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    DecodeError, Decoded,
    decoded::irrelevant,
    fields::{Envelope, Fields},
};
use crate::{Cause, InstanceEvent, InstanceState, Notice, SpotAction, TimeExt};

const WARNING: Duration = Duration::from_secs(120);

pub(super) fn spot(detail: Fields<'_>, envelope: Envelope) -> Result<Decoded, DecodeError> {
    let (action, warning) = match detail.text("instance-action") {
        Some("hibernate") => (SpotAction::Hibernate, Duration::ZERO),
        Some("stop") => (SpotAction::Stop, WARNING),
        _ => (SpotAction::Terminate, WARNING),
    };
    let deadline = envelope.sent.plus(warning);
    notice(detail, envelope, Cause::SpotInterruption { action }, Some(deadline))
}

pub(super) fn rebalance(detail: Fields<'_>, envelope: Envelope) -> Result<Decoded, DecodeError> {
    notice(detail, envelope, Cause::Rebalance, None)
}

pub(super) fn state_change(detail: Fields<'_>, envelope: Envelope) -> Result<Decoded, DecodeError> {
    let name = detail.required("state")?;
    match InstanceState::parse(name) {
        None | Some(InstanceState::Pending | InstanceState::Running) => {
            Ok(irrelevant(&format!("instance state `{name}` asks for no drain")))
        }
        Some(state) => {
            let already = envelope.sent;
            notice(detail, envelope, Cause::StateChange { state }, Some(already))
        }
    }
}

pub(super) fn reservation(detail: Fields<'_>, envelope: Envelope) -> Result<Decoded, DecodeError> {
    let stated = detail.text("instance-termination-time").and_then(|time| time.parse().ok());
    let deadline = stated.unwrap_or_else(|| envelope.sent.plus(WARNING));
    notice(detail, envelope, Cause::CapacityReservationInterruption, Some(deadline))
}

fn notice(
    detail: Fields<'_>,
    Envelope { id, sent }: Envelope,
    cause: Cause,
    deadline: Option<Timestamp>,
) -> Result<Decoded, DecodeError> {
    Ok(Decoded::Notices(vec![Notice::new(
        detail.instance("instance-id")?,
        InstanceEvent { cause, id, sent, deadline },
    )]))
}
