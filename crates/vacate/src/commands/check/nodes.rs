//! Whether notices will find the Nodes, and count as this cluster's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use vacate_aws::{Aws, Described, Instances};
use vacate_core::{CallResult, InstanceId, InstanceInfo, Membership, Node, OPT_IN_TAG, RECORD_ANNOTATION, Stored};

use super::finding::{Finding, Topic, Verdict};
use crate::{
    commands::{output::some, retried},
    settings::Settings,
};

pub const PROVIDER_IDS: Topic = Topic("provider-ids");
pub const TAGS: Topic = Topic("managed-tag");
const MANAGERS: Topic = Topic("other-managers");
const INSTANCES: Topic = Topic("instances");
const CLUSTER_NAME: Topic = Topic("cluster-name");
const RECORDS: Topic = Topic("records");

/// Also returns the instances that the controller acts on, if EC2 told.
pub async fn check(aws: &Aws, settings: &Settings, nodes: &[Arc<Node>]) -> (Vec<Finding>, Option<Vec<InstanceInfo>>) {
    let mut findings: Vec<_> = [provider_ids(nodes)].into_iter().chain(records(nodes)).collect();
    let described = match describe(aws, settings, nodes).await {
        Ok(described) => described,
        Err(failure) => {
            findings.push(TAGS.unverified("ec2:DescribeInstances", &failure));
            return (findings, None);
        }
    };
    let (mut known, mut unknown, mut omitted) = (Vec::new(), Vec::new(), Vec::new());
    for node in nodes {
        match node.instance().and_then(|instance| described.get(&instance)) {
            Some(Ok(Some(info))) => known.push((node.name.as_str(), &**info)),
            Some(Ok(None)) => unknown.push(node.name.as_str()),
            Some(Err(_)) => omitted.push(node.name.as_str()),
            None => {}
        }
    }
    if !omitted.is_empty() {
        findings.push(INSTANCES.problem(
            if known.is_empty() { Verdict::Fail } else { Verdict::Warn },
            format!("EC2's answer leaves out the instance of {}", some(&omitted)),
            "See whether their zone is impaired, and whether this is the account of the nodes.",
        ));
    }
    if !unknown.is_empty() {
        findings.push(INSTANCES.problem(
            if known.is_empty() { Verdict::Fail } else { Verdict::Warn },
            format!("EC2 in {} knows no instance of {}", aws.region(), some(&unknown)),
            "Use the account and region of the nodes, or delete Nodes whose instance is gone.",
        ));
    }
    findings.push(tags(settings, &known));
    findings.extend(managers(settings, &known));
    findings.extend(cluster_name(&known));
    let managed = known.iter().filter(|(_, info)| info.managed || settings.case.ignore_managed_tag);
    (findings, Some(managed.map(|(_, info)| (*info).clone()).collect()))
}

async fn describe(aws: &Aws, settings: &Settings, nodes: &[Arc<Node>]) -> CallResult<HashMap<InstanceId, Described>> {
    let instances = aws.instances(settings.managed_tag.clone(), settings.cluster_name.clone());
    let ids: Vec<_> = nodes.iter().filter_map(|node| node.instance()).collect();
    let mut described = HashMap::new();
    for batch in ids.chunks(Instances::BATCH) {
        described.extend(batch.iter().cloned().zip(retried(|| instances.describe_each(batch)).await?));
    }
    Ok(described)
}

fn provider_ids(nodes: &[Arc<Node>]) -> Finding {
    let off_ec2 = |node: &Node| node.provider_id.starts_with("eks-hybrid://") || node.provider_id.contains("/fargate-");
    let (identified, unnamed): (Vec<_>, Vec<_>) =
        nodes.iter().filter(|node| !off_ec2(node)).partition(|node| node.instance().is_some());
    if unnamed.is_empty() {
        return PROVIDER_IDS.ok(format!("Nodes that name their instance: {} of {}", identified.len(), nodes.len()));
    }
    let names: Vec<_> = unnamed.iter().map(|node| &node.name).collect();
    PROVIDER_IDS.warn(
        format!("no instance is named by {}: only a private DNS name can match, and tags go unchecked", some(&names)),
        "Run the AWS cloud controller, or start the kubelet with --provider-id=aws:///ZONE/INSTANCE.",
    )
}

fn records(nodes: &[Arc<Node>]) -> Option<Finding> {
    let unreadable = nodes.iter().filter(|node| matches!(node.stored, Stored::Unreadable(_)));
    let names: Vec<_> = unreadable.map(|node| &node.name).collect();
    let fix = format!("See `vacate status` for why, and remove the annotation {RECORD_ANNOTATION}.");
    (!names.is_empty()).then(|| RECORDS.warn(format!("the record on {} is unreadable", some(&names)), fix))
}

fn tags(settings: &Settings, known: &[(&str, &InstanceInfo)]) -> Finding {
    let tag = &settings.managed_tag;
    let own: Vec<_> = known.iter().filter(|(_, info)| info.managed || info.manager.is_none()).collect();
    let untagged: Vec<_> = own.iter().filter(|(_, info)| !info.managed).map(|(name, _)| name).collect();
    match untagged.len() {
        _ if settings.case.ignore_managed_tag => TAGS.ok("not required, as check-tag-before-draining is false"),
        _ if known.is_empty() => TAGS.unknown("no Node has an instance to look at"),
        _ if own.is_empty() => TAGS.warn(
            "every node is left to another controller",
            format!("If vacate is to handle some, tag their instances {tag} and {OPT_IN_TAG}."),
        ),
        0 if own.len() < known.len() => TAGS.ok(format!("every instance without another manager has {tag}")),
        0 => TAGS.ok(format!("every instance has {tag}")),
        count => TAGS.problem(
            // Some may be left to another handler on purpose.
            if count == own.len() { Verdict::Fail } else { Verdict::Warn },
            format!("notices are ignored for {}, for want of the tag {tag}", some(&untagged)),
            "Tag the instances, and their group or launch template so that new ones get it; or correct managed-tag.",
        ),
    }
}

fn managers(settings: &Settings, known: &[(&str, &InstanceInfo)]) -> Vec<Finding> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (name, info) in known {
        let Some(manager) = info.manager else { continue };
        nodes.entry((manager, info.managed)).or_default().push(name);
    }
    let findings = nodes.into_iter().map(|((manager, opted_in), names)| match (some(&names), opted_in) {
        (names, true) => MANAGERS.ok(format!("a tag has vacate act beside {manager} on {names}")),
        (names, false) if settings.case.ignore_managed_tag => MANAGERS.warn(
            format!("check-tag-before-draining is false, so vacate acts beside {manager} on {names}"),
            "Switch it on, so that each node has one drainer.",
        ),
        (names, false) => MANAGERS.ok(format!("left to {manager}: {names}")),
    });
    findings.collect()
}

fn cluster_name(known: &[(&str, &InstanceInfo)]) -> Option<Finding> {
    let foreign = known.iter().filter(|(_, info)| info.membership == Membership::Foreign);
    let names: Vec<_> = foreign.map(|(name, _)| name).collect();
    let fix = "Set cluster-name to the NAME in the instances' kubernetes.io/cluster/NAME tag.";
    (!names.is_empty()).then(|| CLUSTER_NAME.fail(format!("tags give {} to another cluster", some(&names)), fix))
}
