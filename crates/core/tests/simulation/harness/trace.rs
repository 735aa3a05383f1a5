//! Inputs and effects in a few words, for the trace of a failed schedule.

use std::fmt::{Display, Formatter, Result};

use vacate_core::{
    Patch, Pod,
    case::{DrainInput, DrainRequest, Effect, Input},
    excerpt,
};

pub struct Brief<'a, T>(pub &'a T);

fn names(pods: &[Pod]) -> Vec<&str> {
    pods.iter().map(|pod| pod.name.as_str()).collect()
}

impl Display for Brief<'_, Input> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            Input::Drain(input) => Brief(input).fmt(f),
            Input::Notice(notice, ticket) => {
                write!(f, "{:?}, withdrawn: {}, {ticket:?}", notice.event, notice.withdrawn)
            }
            Input::Node(node) => write!(f, "Node {} v{}", node.name, node.version),
            Input::Patched(Ok(Some(node))) => write!(f, "Patched: Node v{}", node.version),
            Input::Described(Ok(Some(facts))) => write!(f, "Described: {:?}", facts.state),
            other => f.write_str(&excerpt(&format!("{other:?}"), 160)),
        }
    }
}

impl Display for Brief<'_, DrainInput> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            DrainInput::Of(node, input) => write!(f, "{node}: {}", Brief(&**input)),
            DrainInput::Reset(pods) => write!(f, "Reset {:?}", names(pods)),
            DrainInput::Listed(Ok((pods, version))) => write!(f, "Listed {:?} v{version}", names(pods)),
            DrainInput::Applied(pod) => write!(f, "Applied {pod} v{}", pod.version),
            DrainInput::Deleted(pod) => write!(f, "Deleted {pod} v{}", pod.version),
            DrainInput::Evicted(pod, answer) => write!(f, "Evicted {pod}: {answer:?}"),
            other => f.write_str(&excerpt(&format!("{other:?}"), 160)),
        }
    }
}

impl Display for Brief<'_, Effect> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            Effect::Patch(Patch { base, unschedulable, .. }, _) => {
                write!(f, "Patch {} v{}, cordon: {unschedulable:?}", base.name, base.version)
            }
            Effect::Drain(DrainRequest::Evict(pod, _), priority) => write!(f, "Evict {pod}, {:?}", priority.lane),
            other => f.write_str(&excerpt(&format!("{other:?}"), 120)),
        }
    }
}
