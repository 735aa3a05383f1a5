//! The two ways to run the controller.

use serde::{Deserialize, Serialize};

/// Where a process gets its notices. Processes of both modes may work on one Node, each for its own reasons.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// From the queue and from AWS's APIs, for all nodes.
    #[default]
    Queue,
    /// From the instance metadata service, for the node that it runs on.
    Imds,
}

impl Mode {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde calls it so")]
    pub(crate) fn is_queue(&self) -> bool {
        *self == Self::Queue
    }
}
