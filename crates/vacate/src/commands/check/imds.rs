//! Whether the metadata service answers, and whether the Node is its instance's.

use futures::future::join_all;
use parking_lot::Mutex;
use vacate_aws::Metadata;
use vacate_cluster::Cluster;
use vacate_core::case::Lane;

use super::finding::{Finding, Topic};
use crate::{commands::retried, inventory::own::OwnInstance, settings::ImdsSettings};

const METADATA: Topic = Topic("metadata");
const NODE: Topic = Topic("node");
const REACH: &str = "Run this in the DaemonSet's pod. Check metadata-url, and the instance's metadata options.";
const NAME: &str = "Set NODE_NAME to the pod's spec.nodeName. Delete a Node that an earlier instance has left.";

pub async fn check(imds: &ImdsSettings, cluster: Option<&Cluster>) -> Vec<Finding> {
    let own = match Metadata::new(&imds.url, imds.tries) {
        Ok(metadata) => OwnInstance::new(metadata),
        Err(failure) => return vec![METADATA.fail(failure.message, REACH)],
    };
    let items = join_all(imds.items.iter().map(|item| item.path()).map(async |path| {
        match retried(|| own.metadata.get(path)).await {
            Ok(_) => METADATA.ok(format!("{path} can be read")),
            Err(failure) => METADATA.fail(format!("{path} cannot be read: {failure}"), REACH),
        }
    }));
    let without_token = Mutex::new(None);
    let token = own.metadata.keep_token(|failure| *without_token.lock() = Some(failure.message.clone()));
    let (is_whole, mut findings) = tokio::select! {
        () = token => return Vec::new(),
        answers = async { tokio::join!(own.identify(), items) } => answers,
    };
    findings.push(match without_token.into_inner() {
        Some(why) => METADATA.warn(why, "Make tokens work: wherever IMDSv2 is required, polls fail without one."),
        None if !is_whole => METADATA.warn("the identity cannot be read, so notifications lack it", REACH),
        None => METADATA.ok("it gives IMDSv2 tokens, and the instance's identity"),
    });
    let Some(cluster) = cluster else { return findings };
    findings.push(match retried(|| cluster.node(&imds.node, Lane::Urgent.into())).await {
        Err(failure) => NODE.unverified("RBAC to get nodes", &failure),
        Ok(None) => NODE.fail(format!("there is no Node named {}", imds.node), NAME),
        Ok(Some(_)) if own.id().is_none() => NODE.unknown("the instance is not known"),
        Ok(Some(node)) => match own.id_as(&node) {
            Ok(instance) => NODE.ok(format!("{} is the Node of this instance, {instance}", node.name)),
            Err(why) => NODE.fail(why, NAME),
        },
    });
    findings
}
