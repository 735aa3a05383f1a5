//! Elastic Load Balancing, version 2, over its query protocol.

use super::{
    ACCOUNT, Aws, Fleet, REGION, TargetGroup,
    error::{Error, Result},
    query::{Params, element, optional, text},
};
use crate::uuid;

pub(super) const VERSION: &str = "2015-12-01";
pub(super) const ACTIONS: &[&str] = &["DescribeTargetGroups", "DescribeTargetHealth"];

const LARGEST_PAGE: usize = 400;
const NODE_PORT: u16 = 30080;

pub(super) fn perform(aws: &Aws, action: &str, params: &Params) -> Result<String> {
    let fleet = aws.0.fleet.lock();
    let result = match action {
        "DescribeTargetGroups" => describe_groups(&fleet, params)?,
        _ => describe_health(&fleet, params)?,
    };
    let metadata = element("ResponseMetadata", [text("RequestId", uuid())]);
    Ok(element(&format!("{action}Response"), [element(&format!("{action}Result"), [result]), metadata]))
}

fn describe_groups(fleet: &Fleet, params: &Params) -> Result<String> {
    let size = params.number("PageSize", 1..=LARGEST_PAGE, "ValidationError")?.unwrap_or(LARGEST_PAGE);
    let groups: Vec<_> = fleet.target_groups.iter().collect();
    let (page, marker) = params.page_at("Marker", &groups, size.min(fleet.page_size))?;
    let describe = |(name, group): &(&String, &TargetGroup)| {
        let load_balancer = group.has_load_balancer.then(|| arn("loadbalancer/app", name));
        let fields = [
            text("TargetGroupArn", arn("targetgroup", name)),
            text("TargetGroupName", name),
            text("TargetType", group.target_type),
            element("LoadBalancerArns", [optional("member", load_balancer)]),
        ];
        element("member", fields)
    };
    Ok(element("TargetGroups", page.iter().map(describe)) + &optional("NextMarker", marker))
}

fn describe_health(fleet: &Fleet, params: &Params) -> Result<String> {
    let wanted = params.get("TargetGroupArn");
    let wanted = wanted.ok_or_else(|| Error::new("ValidationError", "A target group ARN must be specified"))?;
    let name = wanted.split('/').nth(1).filter(|name| arn("targetgroup", name) == wanted);
    let group = name.and_then(|name| fleet.target_groups.get(name));
    let group =
        group.ok_or_else(|| Error::new("TargetGroupNotFound", format!("Target groups '{wanted}' not found")))?;
    let describe = |(id, state)| {
        let target = element("Target", [text("Id", id), text("Port", NODE_PORT)]);
        element("member", [target, element("TargetHealth", [text("State", state)])])
    };
    Ok(element("TargetHealthDescriptions", group.states().map(describe)))
}

fn arn(kind: &str, name: &str) -> String {
    format!("arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:{kind}/{name}/0123456789abcdef")
}
