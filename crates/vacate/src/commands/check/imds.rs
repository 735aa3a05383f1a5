//! Whether the metadata service answers, and whether the Node is its instance's.

use std::slice;

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_aws::Metadata;
use vacate_cluster::Cluster;
use vacate_core::{InstanceId, Node, case::Lane, sources::MetadataItem};

use super::{
    finding::{Finding, Topic},
    nodes,
};
use crate::{commands::retried, inventory::own::OwnInstance, settings::ImdsSettings};

const METADATA: Topic = Topic("metadata");
const NODE: Topic = Topic("node");
const REACH: &str = "Run this in the DaemonSet's pod. Check metadata-url, and the instance's metadata options.";

pub async fn check(imds: &ImdsSettings, cluster: Option<&Cluster>) -> Vec<Finding> {
    let own = match Metadata::new(&imds.url, imds.tries) {
        Ok(metadata) => OwnInstance::new(metadata),
        Err(failure) => return vec![METADATA.fail(failure.message, REACH)],
    };
    let without_token = Mutex::new(None);
    let items = join_all(imds.items.iter().map(|item| check_item(&own.metadata, *item)));
    let (identified, mut findings) = tokio::select! {
        () = own.metadata.keep_token(|failure| *without_token.lock() = Some(failure.message.clone())) => return Vec::new(),
        answers = async { tokio::join!(own.identify(), items) } => answers,
    };
    findings.push(match (identified, without_token.into_inner()) {
        (Err(failure), _) => METADATA.fail(format!("the instance's identity cannot be read: {failure}"), REACH),
        (Ok(_), Some(why)) => METADATA.warn(why, "Make tokens work before IMDSv2 is required: polls would then fail."),
        (Ok(_), None) => METADATA.ok("it gives IMDSv2 tokens, and the instance's identity"),
    });
    let Some(cluster) = cluster else { return findings };
    let (name, fix) =
        (&imds.node, "Set NODE_NAME to the pod's spec.nodeName. Delete a Node that an earlier instance left.");
    match retried(|| cluster.node(name, Lane::Urgent.into())).await {
        Err(failure) => findings.push(NODE.unverified("RBAC to get nodes", &failure)),
        Ok(None) => findings.push(NODE.fail(format!("there is no Node named {name}"), fix)),
        Ok(Some(node)) => {
            findings.push(match own.id(&node) {
                _ if !own.is_identified() => NODE.unknown("the instance is not known"),
                Ok(instance) => NODE.ok(format!("{name} is the Node of this instance, {instance}")),
                Err(why) => NODE.fail(why, fix),
            });
            findings.extend(nodes::records(slice::from_ref(&node)));
        }
    }
    findings
}

async fn check_item(metadata: &Metadata, item: MetadataItem) -> Finding {
    let (path, any) = (item.path(), InstanceId::parse("i-00000000").expect("it is well-formed"));
    let read = |body: String| item.notices(&body, &any, &Node::default(), Timestamp::now());
    match retried(|| metadata.get(path)).await.map(|body| body.map(read).into_iter().flatten().collect()) {
        Ok(Ok::<Vec<_>, _>(notices)) => METADATA.ok(format!("{path} can be read; events there now: {}", notices.len())),
        Ok(Err(error)) => {
            METADATA.fail(format!("{path}: {error}"), "See that metadata-url leads to the service itself.")
        }
        Err(failure) => METADATA.fail(format!("{path} cannot be read: {failure}"), REACH),
    }
}
