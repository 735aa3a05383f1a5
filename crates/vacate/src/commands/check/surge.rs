//! Whether the Deployments that ask for their replacements first will get them.

use vacate_cluster::Cluster;

use super::finding::{Finding, Topic};
use crate::{
    commands::{output::some, retried},
    settings::Settings,
};

const SURGE: Topic = Topic("surge");

pub async fn check(cluster: &Cluster, settings: &Settings) -> Option<Finding> {
    let deployments = match retried(|| cluster.surging_deployments()).await {
        Ok(deployments) => deployments,
        Err(failure) => return Some(SURGE.unverified("RBAC to list deployments", &failure)),
    };
    let all: Vec<_> = deployments.iter().map(|(name, _)| name).collect();
    let unable: Vec<_> = deployments.iter().filter(|(_, able)| !able).map(|(name, _)| name).collect();
    Some(match settings.case.surge_timeout {
        _ if all.is_empty() => return None,
        None => SURGE.warn(
            format!("enable-surge is off, so no replacement starts first for {}", some(&all)),
            "Switch it on, or remove the annotation vacate.dev/surge.",
        ),
        Some(_) if !unable.is_empty() => SURGE.warn(
            format!("the strategy Recreate lets no replacement start first for {}", some(&unable)),
            "Use RollingUpdate, or remove the annotation vacate.dev/surge.",
        ),
        Some(_) => SURGE.ok(format!("asked for by {}", some(&all))),
    })
}
