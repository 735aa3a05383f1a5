//! Standing in for aws-node-termination-handler.

mod chart;
mod events;
mod hooks;
mod logs;
mod marks;
mod metrics;
mod notices;
mod pods;
mod webhooks;

use vacate_sandbox::messages::Message;

/// Gives a message the id `1e55`, which NTH writes as `31653535`.
fn with_known_id(message: Message) -> Message {
    message.with("/id", "1e55")
}
