//! `vacate risks`.

mod text;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use vacate_core::risks::{Assessment, Scope, Severity, assess};

use super::{Exit, connect_cluster, node_name, output::Output, retried};
use crate::settings::KubernetesFlags;

/// Show what would break if a node or a zone went now, and the fix; needs only read access to the cluster
///
/// With neither NODE nor --zone, each node is considered as lost alone. Exits with 3 if a workload needs attention,
/// which a note does not.
///
/// It assumes a spot warning's two minutes and no new nodes. The findings are `budget` (a disruption budget holds the
/// drain up), `replicas` (no Ready pod is left), `no-room` (a replacement stays Pending), `bare-pod` (nothing replaces
/// it), `local-data` and `grace-period` (over two minutes).
///
/// It takes `list` on nodes and pods. Some findings also take it on namespaces, persistentvolumeclaims,
/// persistentvolumes, deployments, poddisruptionbudgets and csinodes, and a `Not checked` line says which were skipped.
#[derive(Args)]
pub struct Risks {
    /// The Node that goes
    #[arg(value_parser = node_name)]
    node: Option<String>,
    /// The zone whose nodes all go at once
    #[arg(long, value_name = "ZONE", conflicts_with = "node")]
    zone: Option<String>,
    /// Show every workload and the notes, as JSON always does
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(flatten)]
    assessment: &'a Assessment,
    node: Option<&'a str>,
    zone: Option<&'a str>,
    needs_attention: bool,
}

impl Risks {
    pub async fn run(&self) -> Result<Exit> {
        let cluster = connect_cluster(&self.kubernetes.connection()?).await?;
        let state = retried(|| Box::pin(cluster.state())).await?;
        let (node, zone) = (self.node.as_deref(), self.zone.as_deref());
        let scope = node.map(Scope::Node).or(zone.map(Scope::Zone)).unwrap_or(Scope::EachNode);
        let assessment = &assess(&state, scope)?;
        let needs_attention = assessment.risks.iter().any(|risk| risk.severity != Severity::Note);
        let report = Report { assessment, node, zone, needs_attention };
        self.output.print(&report, text::lines(assessment, scope, self.all))?;
        Ok(if needs_attention { Exit::Trouble } else { Exit::Fine })
    }
}
