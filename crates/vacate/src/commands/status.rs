//! `vacate status`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use vacate_cluster::{Cluster, NodeChange, NodeIndex};
use vacate_core::{CallResult, FailureKind, Manager, Node, OPT_IN_TAG, Stored, TimeExt};

use super::{
    Exit, connect_cluster,
    controllers::{self, Controller},
    output::{Output, brief, table},
    policy_tables,
    progress::Progress,
    retried,
    standing::Standing,
};
use crate::settings::KubernetesFlags;

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show whether a controller is alive, the nodes that are being vacated, and the policies; needs only a kubeconfig
///
/// Exits with 3 if the controller is down or not reading its queue, if a drain is overdue or has missed its deadline, if
/// a record is unreadable, or if a policy needs attention.
///
/// It reads the records on the Nodes, so it also works while the controller is down. The most pressing node comes
/// first. The controller is `down` if it has not written its status Lease for 15 seconds, `not-reading` if the queue
/// has not answered it for 20, and `unknown` in IMDS mode or if no such Lease can be listed. Whoever may write Leases
/// can forge that.
///
/// It takes `list` on nodes and pods, and for the whole picture on leases and disruptionpolicies. --watch also takes
/// `watch` on nodes.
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

/// All that is shown.
#[derive(Clone)]
struct Overview {
    controllers: Vec<Controller>,
    nodes: Vec<Progress>,
    /// Or why they cannot be read.
    policies: Result<Vec<Standing>, String>,
    /// How many Nodes each other manager has. They are counted once.
    managers: BTreeMap<Manager, usize>,
}

impl Overview {
    /// A controller's times and backlog change all the while, and are no news.
    fn tells_as_much_as(&self, other: &Self) -> bool {
        self.controllers.iter().map(|it| it.state).eq(other.controllers.iter().map(|it| it.state))
            && (&self.nodes, &self.policies) == (&other.nodes, &other.policies)
    }
}

impl Status {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        // Also ahead of a watch, which would try for ever where this fails and says why.
        let (rows, managers) = retried(|| list(&cluster)).await?;
        let overview = self.overview(&cluster, rows, managers).await;
        self.show(&overview, true)?;
        if self.watch {
            return self.follow(&cluster, overview).await;
        }
        let troubled = overview.controllers.iter().any(Controller::needs_attention)
            || overview.nodes.iter().any(|row| row.needs_attention)
            || overview.policies.iter().flatten().any(|policy| !policy.troubles.is_empty());
        Ok(if troubled { Exit::Trouble } else { Exit::Fine })
    }

    async fn follow(&self, cluster: &Cluster, first: Overview) -> Result<Exit> {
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
                let latest = (
                    if current {
                        self.overview(cluster, rows, shown.0.managers.clone()).await
                    } else {
                        shown.0.clone()
                    },
                    current,
                );
                // On a screen, the time left runs down.
                if !latest.0.tells_as_much_as(&shown.0) || current != shown.1 || self.redraws() {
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

    /// Counts the pods, puts the most pressing node first, and reads the policies and the controllers' status.
    async fn overview(&self, cluster: &Cluster, rows: Vec<Progress>, managers: BTreeMap<Manager, usize>) -> Overview {
        let mut nodes = join_all(rows.into_iter().map(|row| row.with_pods(cluster))).await;
        nodes
            .sort_by_cached_key(|row| (!row.needs_attention, row.deadline.unwrap_or(Timestamp::MAX), row.node.clone()));
        let policies = match retried(|| cluster.policies()).await {
            // The chart installs the resource even where policies are off, and then grants nothing on it.
            Err(failure) if failure.kind == FailureKind::Denied && nodes.iter().all(|row| row.retirement.is_none()) => {
                Ok(Vec::new())
            }
            Err(failure) => Err(failure.message),
            Ok(policies) => Ok(policies.iter().flatten().map(Standing::of).collect()),
        };
        let controllers = controllers::find(cluster, self.kubernetes.pod_namespace.as_deref(), |_| true).await;
        Overview { controllers, nodes, policies, managers }
    }

    fn redraws(&self) -> bool {
        self.watch && self.output.is_screen()
    }

    fn show(&self, Overview { controllers, nodes, policies, managers }: &Overview, current: bool) -> io::Result<()> {
        let now = Timestamp::now();
        let mut lines: Vec<_> = controllers.iter().map(Controller::line).chain([String::new()]).collect();
        lines.extend(if nodes.is_empty() {
            vec!["No node is being vacated.".to_owned()]
        } else {
            let header = ["NODE", "REASON", "PHASE", "TIME LEFT", "PODS LEFT", "WAITING FOR"];
            table(header, nodes.iter().map(|row| cells(row, now)))
        });
        match policies {
            Ok(policies) => lines.extend(policy_tables::lines(policies, now)),
            Err(why) => lines.push(format!("The policies cannot be read: {why}")),
        }
        for (manager, count) in managers {
            lines.push(format!("Nodes left to {manager}, unless a tag such as {OPT_IN_TAG} opts them in: {count}"));
        }
        if !current {
            lines.push("This may be out of date: the Nodes cannot be watched at the moment.".to_owned());
        }
        if self.redraws() {
            write!(io::stdout(), "{CLEAR_SCREEN}")?;
        } else if self.watch {
            lines.push(String::new());
        }
        let (time, policies) = (format!("{now:.0}"), policies.as_ref().ok());
        let managers: BTreeMap<_, _> =
            managers.iter().map(|(manager, count)| (format!("{manager:?}"), count)).collect();
        let data = json!({
            "time": time,
            "current": current,
            "controllers": controllers,
            "nodes": nodes,
            "policies": policies,
            "otherManagers": managers,
        });
        self.output.print(&data, lines)
    }
}

async fn list(cluster: &Cluster) -> CallResult<(Vec<Progress>, BTreeMap<Manager, usize>)> {
    let mut managers = BTreeMap::new();
    let nodes = cluster.find_nodes(|node: &Node| {
        if let Some(manager) = node.details.as_ref().and_then(|details| Manager::of_labels(&details.labels)) {
            *managers.entry(manager).or_default() += 1;
        }
        node.stored != Stored::Nothing
    });
    Ok((nodes.await?.iter().filter_map(|node| Progress::of(node)).collect(), managers))
}

fn cells(row: &Progress, now: Timestamp) -> [String; 6] {
    let remarks: Vec<_> = row.waiting_for.iter().cloned().chain(row.error.iter().map(|it| format!("({it})"))).collect();
    let grounds = row.retirement.as_ref().map(|it| format!(" ({:?}, policy {})", it.why, it.policy));
    [
        Some(row.node.clone()),
        row.reason.map(|reason| format!("{reason}{}", grounds.unwrap_or_default())),
        Some(row.phase.to_owned()),
        row.deadline.map(|deadline| brief(deadline.elapsed_since(now))),
        row.pods_left.map(|count| count.to_string()),
        (!remarks.is_empty()).then(|| remarks.join(" ")),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
