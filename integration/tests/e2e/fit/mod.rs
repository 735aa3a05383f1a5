//! The scheduling simulation and its cache, against the real API server and scheduler.

mod cache;
mod judge;
mod random;
mod replacement;

use k8s_openapi::api::rbac::v1::PolicyRule;
use tokio_util::task::AbortOnDropHandle;
use vacate_cluster::{Cluster, SnapshotCache};
use vacate_sandbox::{Result, Sandbox};

/// A cache that follows the sandbox's cluster until it is dropped.
struct Followed {
    cache: SnapshotCache,
    cluster: Cluster,
    task: AbortOnDropHandle<()>,
}

async fn follow(sandbox: &Sandbox) -> Result<Followed> {
    let rule = |group: &str, resources: &[&str]| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(resources.iter().map(ToString::to_string).collect()),
        verbs: vec!["list".into(), "watch".into()],
        ..PolicyRule::default()
    };
    let core = rule("", &["namespaces", "persistentvolumeclaims", "persistentvolumes"]);
    sandbox.edit_role(|rules| rules.extend([core, rule("storage.k8s.io", &["csinodes"])])).await?;
    let (cache, cluster) = (SnapshotCache::default(), sandbox.cluster().await?);
    let task = tokio::spawn({
        let (cache, cluster) = (cache.clone(), cluster.clone());
        async move { cache.follow(&cluster).await }
    });
    Ok(Followed { cache, cluster, task: AbortOnDropHandle::new(task) })
}
