//! Whether drains' reports can be kept.

use vacate_cluster::Cluster;

use super::finding::{Finding, Topic};
use crate::{commands::retried, settings::Settings};

const HISTORY: Topic = Topic("history");

pub async fn check(cluster: &Cluster, settings: &Settings) -> Option<Finding> {
    settings.history_retention?;
    Some(match retried(|| cluster.serves_drain_reports()).await {
        Ok(true) => HISTORY.ok("its CRD is installed"),
        Ok(false) => HISTORY.warn(
            "the CRD drainreports.vacate.dev is not installed, so no drain is kept for `vacate history`",
            "Apply the chart's crds/ folder, which Helm does not do in an upgrade, or set history-retention to 0.",
        ),
        Err(failure) => HISTORY.unknown(failure.message),
    })
}
