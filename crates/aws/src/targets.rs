//! Target groups of Application, Network and Gateway Load Balancers.

use aws_sdk_elasticloadbalancingv2::types::{TargetHealthStateEnum, TargetTypeEnum};
use vacate_core::{CallResult, InstanceId};

use crate::{Aws, error::is_deleted_target_group, session::TIMEOUT};

/// A target group whose targets are instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetGroup {
    /// Its name.
    pub name: String,
    pub(crate) arn: String,
}

impl Aws {
    /// All target groups of instances that a load balancer uses. No call lists those of one instance.
    pub async fn target_groups(&self) -> CallResult<Vec<TargetGroup>> {
        let (mut groups, mut marker) = (Vec::new(), None);
        loop {
            let page = self.call("elasticloadbalancing:DescribeTargetGroups", TIMEOUT * 3, |clients| {
                clients.elb.describe_target_groups().page_size(400).set_marker(marker).send()
            });
            let page = page.await?;
            let in_use = page.target_groups.into_iter().flatten().filter(|group| {
                group.target_type == Some(TargetTypeEnum::Instance) && !group.load_balancer_arns().is_empty()
            });
            groups.extend(in_use.filter_map(|group| {
                Some(TargetGroup { name: group.target_group_name?, arn: group.target_group_arn? })
            }));
            marker = page.next_marker.filter(|marker| !marker.is_empty());
            if marker.is_none() {
                return Ok(groups);
            }
        }
    }

    /// The instances that may still have connections through a target group.
    pub async fn targets_in_use(&self, group: &TargetGroup) -> CallResult<Vec<InstanceId>> {
        let output = self.call("elasticloadbalancing:DescribeTargetHealth", TIMEOUT, |clients| {
            clients.elb.describe_target_health().target_group_arn(&group.arn).send()
        });
        let output = match output.await {
            Err(failure) if is_deleted_target_group(&failure) => return Ok(Vec::new()),
            output => output?,
        };
        let in_use = output.target_health_descriptions().iter().filter(|target| {
            target.target_health().and_then(|health| health.state()) != Some(&TargetHealthStateEnum::Unused)
        });
        Ok(in_use.filter_map(|target| InstanceId::parse(target.target()?.id()?)).collect())
    }
}
