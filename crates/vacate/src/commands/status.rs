//! `vacate status`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use vacate_cluster::{Cluster, NodeChange, NodeIndex};
use vacate_core::{Stored, TimeExt};

use super::{
    Exit, connect_cluster,
    output::{Output, brief, table},
    progress::Progress,
    retried,
};
use crate::settings::KubernetesFlags;

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the nodes that are being vacated, and what they wait for; needs only a kubeconfig
///
/// Exits with 3 if a drain is overdue or has missed its deadline, or if a record is unreadable.
#[derive(Args)]
pub struct Status {
    /// Go on showing changes until interrupted
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

impl Status {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        // Also ahead of a watch, which would try for ever where this fails and says why.
        let nodes = retried(|| cluster.find_nodes(|node| node.stored != Stored::Nothing)).await?;
        let rows = survey(&cluster, nodes.iter().filter_map(|node| Progress::of(node)).collect()).await;
        self.show(&rows, true)?;
        if self.watch {
            self.follow(&cluster, rows).await
        } else {
            Ok(if rows.iter().any(|row| row.needs_attention) { Exit::Trouble } else { Exit::Fine })
        }
    }

    async fn follow(&self, cluster: &Cluster, first: Vec<Progress>) -> Result<Exit> {
        let (index, known) = (NodeIndex::new(false), Mutex::new(BTreeMap::new()));
        let note = |NodeChange { before, after, .. }| {
            let mut known = known.lock();
            if let Some(before) = before {
                known.remove(&before.name);
            }
            known.extend(after.and_then(|node| Progress::of(&node)).map(|row| (row.node.clone(), row)));
        };
        let refresh = async {
            let mut shown = (first, true);
            loop {
                tokio::time::sleep(REFRESH).await;
                let current = index.is_current();
                let rows = if current { known.lock().values().cloned().collect() } else { Vec::new() };
                let latest = (if current { survey(cluster, rows).await } else { shown.0.clone() }, current);
                // On a screen, the time left runs down.
                if latest != shown || self.redraws() {
                    self.show(&latest.0, current)?;
                    shown = latest;
                }
            }
        };
        tokio::select! {
            () = index.follow(cluster, note) => bail!("the Node watch ended"),
            ended = refresh => ended,
        }
    }

    fn redraws(&self) -> bool {
        self.watch && !self.output.is_json() && io::stdout().is_terminal()
    }

    fn show(&self, rows: &[Progress], current: bool) -> io::Result<()> {
        let now = Timestamp::now();
        let mut lines = if rows.is_empty() {
            vec!["No node is being vacated.".to_owned()]
        } else {
            let header = ["NODE", "REASON", "PHASE", "TIME LEFT", "PODS LEFT", "WAITING FOR"];
            table(header, rows.iter().map(|row| cells(row, now)))
        };
        if !current {
            lines.push("This may be out of date: the Nodes cannot be watched at the moment.".to_owned());
        }
        if self.redraws() {
            write!(io::stdout(), "{CLEAR_SCREEN}")?;
        } else if self.watch {
            lines.push(String::new());
        }
        self.output.print(&json!({"time": format!("{now:.0}"), "current": current, "nodes": rows}), lines)
    }
}

/// Counts the pods, and puts the most pressing node first.
async fn survey(cluster: &Cluster, rows: Vec<Progress>) -> Vec<Progress> {
    let mut rows = join_all(rows.into_iter().map(|row| row.with_pods(cluster))).await;
    rows.sort_by_cached_key(|row| (!row.needs_attention, row.deadline.unwrap_or(Timestamp::MAX), row.node.clone()));
    rows
}

fn cells(row: &Progress, now: Timestamp) -> [String; 6] {
    let remarks: Vec<_> = row.waiting_for.iter().cloned().chain(row.error.iter().map(|it| format!("({it})"))).collect();
    [
        Some(row.node.clone()),
        row.reason.map(str::to_owned),
        Some(row.phase.to_owned()),
        row.deadline.map(|deadline| brief(deadline.elapsed_since(now))),
        row.pods_left.map(|count| count.to_string()),
        (!remarks.is_empty()).then(|| remarks.join(" ")),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
