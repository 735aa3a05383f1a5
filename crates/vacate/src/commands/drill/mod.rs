//! `vacate drill`.

mod run;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use vacate_core::{InstanceId, Node, Stored};

use self::run::{Options, Run};
use super::{
    Exit, connect_aws, connect_cluster, consent::Consent, existing_node, node_name, progress, restore::holding,
};
use crate::settings::{Flags, ModeSettings, Settings};

/// Drain a node for real, by way of the queue and the running controller, and then restore it
///
/// Takes the controller's settings, and needs sqs:SendMessage. Disruption budgets are respected. The node is also
/// restored after a timeout or Ctrl-C. Exits with 3 if it was not drained, and with 4 if the drill was refused.
///
/// The notice is scheduled maintenance, and Events and webhooks report it as such. Pods do not move back. If the drill
/// is killed, run `vacate restore`, or the controller does so an hour after the timeout. Do not drill while
/// aws-node-termination-handler reads the same queue: it would drain the node and not restore it.
///
/// In JSON, the last line's `result` is drained, cordoned, unanswered, timed-out, interrupted, overtaken, ended or
/// refused.
#[derive(Args)]
pub struct Drill {
    /// The Node's name
    #[arg(value_parser = node_name)]
    node: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    flags: Flags,
}

impl Drill {
    pub async fn run(&self) -> Result<Exit> {
        let settings = self.flags.settings()?;
        let ModeSettings::Queue(queue) = &settings.mode else { bail!("a drill takes a queue, and IMDS mode has none") };
        let cluster = connect_cluster(&settings.connection).await?;
        let mut node = existing_node(&cluster, &self.node).await?;
        if subject(&node, &settings).is_ok() {
            let effect = format!("This evicts the pods on {}, and they do not move back.", self.node);
            if !self.consent.is_explicit(&cluster, &effect)? {
                return self.refuse("it was not confirmed. Without a terminal, pass --yes.");
            }
            // The answer may have been long in coming.
            node = existing_node(&cluster, &self.node).await?;
        }
        match subject(&node, &settings) {
            Ok(instance) => {
                let aws = connect_aws(queue).await;
                Run::new(&self.options, &settings, queue, aws, cluster, node, instance).perform().await
            }
            Err(why) => self.refuse(&why),
        }
    }

    fn refuse(&self, why: &str) -> Result<Exit> {
        let message = format!("No drill on {}: {why}", self.node);
        self.options.output.print(&json!({"node": self.node, "result": "refused", "message": message}), [message])?;
        Ok(Exit::Refused)
    }
}

/// The instance to name in the notice, or why there should be no drill.
fn subject(node: &Node, settings: &Settings) -> Result<InstanceId, String> {
    if let Some(reason) = holding(node).next() {
        return Err(format!("it is already being vacated ({}).", progress::name(reason)));
    }
    if let Stored::Unreadable(unreadable) = &node.stored {
        return Err(format!("{}, so it may already be being vacated.", unreadable.1));
    }
    if settings.case.dry_run {
        return Err("dry-run is set, and a drill is a real drain.".to_owned());
    }
    if settings.case.own_pod.as_ref().is_some_and(|own| own.node.as_ref() == Some(&node.name)) {
        return Err("this command runs on that node, and would be evicted. Run it from elsewhere.".to_owned());
    }
    node.instance().ok_or_else(|| "its provider id names no EC2 instance.".to_owned())
}
