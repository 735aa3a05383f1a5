//! `vacate history`.

mod summary;
mod tables;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use vacate_cluster::Cluster;
use vacate_core::{Node, TimeExt, history::DrainReport};

use super::{
    Exit, connect_cluster, node_name,
    output::{Output, brief},
    retried,
};
use crate::settings::{KubernetesFlags, go::duration};

const DEFAULT_SINCE: Duration = Duration::from_hours(24);

/// Show past drains: why, how long, and what became of each pod; needs only a kubeconfig
///
/// Exits with 3 if a drain that it shows lost a pod, missed its deadline or let a hook time out.
///
/// A pod was `evicted`, `stopped` despite its budget before a deadline, `deleted` by something else, or `killed` with
/// its instance, or is still `running`. A killed pod may yet have got a SIGTERM from the kubelet's own graceful
/// shutdown. If no controller saw a drain's end, its result is `presumed`, and the pods that were left count as killed.
///
/// Reports are kept for the controller's --history-retention, up to 2,500 in all and 20 for one instance. It takes
/// `list` on drainreports and nodes.
#[derive(Args)]
pub struct History {
    /// A Node's name or an instance's id, to see its drains in full
    #[arg(value_parser = node_name)]
    node: Option<String>,
    /// How far back to look; 24h for all nodes, and all that is kept for one
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

impl History {
    pub async fn run(&self) -> Result<Exit> {
        let (cluster, now) = (connect_cluster(&self.kubernetes.connection()?).await?, Timestamp::now());
        ensure!(
            retried(|| cluster.serves_drain_reports()).await?,
            "no history is kept, as the CRD drainreports.vacate.dev is not installed. Apply the chart's crds/ folder"
        );
        let since = self.since.or(self.node.is_none().then_some(DEFAULT_SINCE));
        let (mut drains, mut unreadable) = (Vec::new(), 0);
        cluster
            .visit_drain_reports(|stored| match stored.report {
                Some(report) if self.is_about(&report) => drains.push(report),
                Some(_) => {}
                None => unreadable += 1,
            })
            .await?;
        presume_ends(&cluster, &mut drains, now).await;
        drains.retain(|it| it.ended.is_none() || since.is_none_or(|since| it.updated >= now.minus(since)));
        drains.sort_by_key(|report| report.started);

        let interruptions = summary::interruptions(&drains);
        let period = since.map(|since| format!(" in the last {}", brief(since))).unwrap_or_default();
        let mut lines = match &self.node {
            Some(node) if drains.is_empty() => vec![format!("There is no report of a drain of {node}{period}.")],
            None if drains.is_empty() => vec![format!("There is no report of a drain{period}.")],
            Some(_) => {
                drains.iter().map(|report| tables::in_full(report, now)).collect::<Vec<_>>().join(&String::new())
            }
            None => tables::overview(&drains, &interruptions, &period, now),
        };
        lines.extend((unreadable > 0).then(|| format!("Reports that cannot be read: {unreadable}")));
        self.output
            .print(&json!({"drains": drains, "interruptions": interruptions, "unreadable": unreadable}), lines)?;
        Ok(if drains.iter().any(DrainReport::has_losses) { Exit::Trouble } else { Exit::Fine })
    }

    fn is_about(&self, report: &DrainReport) -> bool {
        self.node.as_deref().is_none_or(|name| name == report.node || name == report.instance.as_str())
    }
}

/// Ends the reports that a controller would, were one running. Without the Nodes they stay as they were written.
async fn presume_ends(cluster: &Cluster, drains: &mut [DrainReport], now: Timestamp) {
    let unfinished: BTreeSet<_> = drains.iter().filter(|it| it.ended.is_none()).map(|it| it.instance.clone()).collect();
    if unfinished.is_empty() {
        return;
    }
    let names: BTreeSet<_> = drains.iter().map(|it| it.node.clone()).collect();
    // An instance may have several Nodes, and a later instance may have the name by now.
    let instance = |node: &Node| node.stored.record().map(|it| it.instance.clone()).or_else(|| node.instance());
    let is_wanted = |node: &Node| instance(node).map_or(names.contains(&node.name), |it| unfinished.contains(&it));
    let Ok(nodes) = retried(|| cluster.find_nodes(is_wanted)).await else { return };
    let nodes: Vec<_> = nodes.iter().map(|node| (instance(node), &**node)).collect();
    for report in drains.iter_mut().filter(|it| it.ended.is_none()) {
        let own =
            nodes.iter().filter(|(id, node)| id.as_ref().map_or(node.name == report.node, |id| *id == report.instance));
        // The oldest is the one that a controller is sure to believe.
        if let Some(ended) = report.presumed_end(own.map(|(_, node)| *node).min_by_key(|node| node.created), now) {
            *report = ended;
        }
    }
}
