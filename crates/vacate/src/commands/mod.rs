//! Commands for people and scripts. Their doc comments are their reference, as `vacate help` prints it.

mod check;
mod completion;
mod consent;
mod controllers;
mod decode;
mod drain;
mod drill;
mod drill_notice;
mod history;
mod output;
mod pause;
mod policy_tables;
mod progress;
mod replace;
mod restore;
mod risks;
mod roll;
mod standing;
mod status;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use backon::{ConstantBuilder, Retryable};
use vacate_aws::Aws;
use vacate_cluster::{Cluster, Connection};
use vacate_core::{CallResult, Node, case::Lane};

pub use self::{
    check::Check,
    completion::Completion,
    consent::controller_is_meant,
    decode::Decode,
    drain::Drain,
    drill::Drill,
    history::History,
    pause::{Pause, Resume},
    replace::Replace,
    restore::Restore,
    risks::Risks,
    roll::Roll,
    status::Status,
};
use crate::settings::QueueSettings;

/// How a command ends that could do its job. One that could not exits with 1, and one that was misspelt with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    /// It found something wrong.
    Trouble = 3,
    /// It would not act, and changed nothing.
    Refused = 4,
}

/// The exit code, or an error that is safe to print although it may quote a server.
pub fn conclude(result: Result<Exit>) -> Result<ExitCode> {
    result.map(|exit| ExitCode::from(exit as u8)).map_err(|error| anyhow!(output::printable(&format!("{error:#}"))))
}

async fn connect_cluster(connection: &Connection) -> Result<Cluster> {
    Ok(Cluster::connect(connection, Arc::new(|_, _| {})).await?)
}

async fn connect_aws(QueueSettings { profile, region, endpoint, .. }: &QueueSettings) -> Aws {
    Aws::connect_as(profile.clone(), region.clone(), endpoint.clone(), Arc::new(|_, _| {})).await
}

async fn existing_node(cluster: &Cluster, name: &str) -> Result<Arc<Node>> {
    let node = retried(|| cluster.node(name, Lane::Urgent.into())).await?;
    node.with_context(|| format!("there is no Node named {name}"))
}

/// Makes a call again if it gets no proper answer. Time limits are short, and a first call also fetches credentials.
async fn retried<T, F: Future<Output = CallResult<T>>>(call: impl Fn() -> F) -> CallResult<T> {
    let once_more = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(1);
    call.retry(once_more).when(|failure| !failure.is_refusal()).await
}

/// A Node's name becomes part of a URL, where other characters would name something else.
fn node_name(text: &str) -> Result<String, &'static str> {
    let allowed = |character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '.');
    let valid = text.starts_with(|first: char| first.is_ascii_alphanumeric()) && text.chars().all(allowed);
    valid.then(|| text.to_owned()).ok_or("it must be the name of a Node, as `kubectl get nodes` lists them")
}
