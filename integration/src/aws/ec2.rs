//! EC2 over its query protocol.

use std::collections::HashSet;

use axum::http::StatusCode;
use jiff::Timestamp;

use super::{
    ACCOUNT, Aws, Fleet, Instance, Launch,
    error::{Error, Result},
    instance_types,
    query::{Filter, Params, element, optional, text},
    spot::SpotRequest,
    templates::template_id,
};
use crate::{messages::is_instance_id, uuid};

pub(super) const VERSION: &str = "2016-11-15";
pub(super) const ACTIONS: &[&str] = &[
    "DescribeInstanceStatus",
    "DescribeInstanceTypes",
    "DescribeInstances",
    "DescribeLaunchTemplateVersions",
    "DescribeLaunchTemplates",
    "DescribeSpotInstanceRequests",
    "DescribeSpotPriceHistory",
];

/// What a filter's name selects from an instance, or `None` if the action has no such filter.
type Field = for<'a> fn(&'a Instance, &str) -> Option<Vec<&'a str>>;

pub(super) async fn perform(aws: &Aws, action: &str, params: &Params) -> Result<String> {
    match action {
        _ if params.get("DryRun") == Some("true") => {
            let error = Error::new("DryRunOperation", "Request would have succeeded, but DryRun flag is set.");
            return Err(error.with_status(StatusCode::PRECONDITION_FAILED));
        }
        "DescribeLaunchTemplates" => return describe_templates(&aws.0.fleet.lock(), params),
        "DescribeLaunchTemplateVersions" => return describe_version(&aws.0.fleet.lock(), params),
        "DescribeSpotInstanceRequests" => return describe_spot_requests(&aws.0.fleet.lock(), params),
        "DescribeInstanceTypes" => return instance_types::describe(params),
        "DescribeSpotPriceHistory" => return instance_types::describe_spot_prices(&aws.0.fleet.lock(), params),
        _ => aws.reach_zones(&params.list("InstanceId")).await?,
    }
    let fleet = aws.0.fleet.lock();
    let size = params.number("MaxResults", 5..=1000, "InvalidParameterValue")?.unwrap_or(1000).min(fleet.page_size);
    let (set, instances, render): (_, _, fn(&Instance) -> String) = if action == "DescribeInstances" {
        ("reservationSet", select(&fleet, params, instance_field)?, reservation)
    } else {
        if params.list("InstanceId").len() > 100 {
            return Err(Error::new("InvalidParameterValue", "At most 100 instance ids can be given."));
        }
        let mut instances = select(&fleet, params, status_field)?;
        instances.retain(|instance| instance.state == "running" || params.get("IncludeAllInstances") == Some("true"));
        ("instanceStatusSet", instances, status)
    };
    let (page, next) = params.page(&instances, size)?;
    let items = element(set, page.iter().map(|instance| render(instance)));
    Ok(element(&format!("{action}Response"), [text("requestId", uuid()), items, optional("nextToken", next)]))
}

/// One unknown id or name fails the call, and none at all means every template.
fn describe_templates(fleet: &Fleet, params: &Params) -> Result<String> {
    let (ids, names) = (params.list("LaunchTemplateId"), params.list("LaunchTemplateName"));
    if !ids.is_empty() && !names.is_empty() {
        return Err(Error::new("InvalidParameterCombination", "Give either launch template ids or names, not both."));
    }
    if let Some(id) = ids.iter().find(|&&id| !fleet.templates.keys().any(|name| template_id(name) == id)) {
        return Err(Error::new("InvalidLaunchTemplateId.NotFound", format!("The template {id} does not exist.")));
    }
    if let Some(name) = names.iter().find(|&&name| !fleet.templates.contains_key(name)) {
        let message = format!("The template {name} does not exist.");
        return Err(Error::new("InvalidLaunchTemplateName.NotFoundException", message));
    }
    let mut templates: Vec<_> = fleet.templates.iter().collect();
    templates.retain(|(name, _)| ids.is_empty() || ids.contains(&template_id(name).as_str()));
    templates.retain(|(name, _)| names.is_empty() || names.contains(&name.as_str()));
    let size = params.number("MaxResults", 1..=200, "InvalidParameterValue")?.unwrap_or(200).min(fleet.page_size);
    let (page, next) = params.page(&templates, size)?;
    let items = page.iter().map(|(name, template)| {
        let fields = [
            text("launchTemplateId", template_id(name)),
            text("launchTemplateName", name),
            text("defaultVersionNumber", template.default_version),
            text("latestVersionNumber", template.versions.len()),
        ];
        element("item", fields)
    });
    let fields = [text("requestId", uuid()), element("launchTemplates", items), optional("nextToken", next)];
    Ok(element("DescribeLaunchTemplatesResponse", fields))
}

fn describe_version(fleet: &Fleet, params: &Params) -> Result<String> {
    let name = fleet.templates.keys().find(|name| Some(template_id(name).as_str()) == params.get("LaunchTemplateId"));
    let version = name.zip(params.get("LaunchTemplateVersion.1"));
    let found = version.and_then(|(name, version)| fleet.resolve(&Launch::template(name, version)));
    let (_, image) = found.ok_or_else(|| Error::new("InvalidLaunchTemplateId.VersionNotFound", "No such version."))?;
    let hidden = image.by_parameter && params.get("ResolveAlias") != Some("true");
    // Without a mixed instances policy, only its template can tell a group to launch spot instances.
    let is_spot = fleet.groups.values().any(|group| {
        matches!(&group.launch, Some(Launch::Template { name: used, .. }) if Some(used) == name)
            && (group.spot && group.overrides.is_empty() && group.on_demand_base == 0)
    });
    let market = if is_spot { element("instanceMarketOptions", [text("marketType", "spot")]) } else { String::new() };
    let kind = text("instanceType", image.kind.unwrap_or(Instance::DEFAULT_TYPE));
    let data = element(
        "launchTemplateData",
        [text("imageId", if hidden { "resolve:ssm:/ami" } else { &image.id }), kind, market],
    );
    let versions = element("launchTemplateVersionSet", [element("item", [data])]);
    Ok(element("DescribeLaunchTemplateVersionsResponse", [text("requestId", uuid()), versions]))
}

fn describe_spot_requests(fleet: &Fleet, params: &Params) -> Result<String> {
    let mut requests = fleet.spot_requests();
    let ids = params.list("SpotInstanceRequestId");
    requests.retain(|request| ids.is_empty() || ids.contains(&request.id.as_str()));
    for Filter { name, values } in params.filters("Filter", "Value") {
        let field: fn(&SpotRequest) -> &str = match name {
            "status-code" => |request| request.code,
            "state" => |request| request.state(),
            "instance-id" => |request| &request.instance,
            _ => return Err(Error::new("InvalidParameterValue", format!("The filter '{name}' is invalid"))),
        };
        requests.retain(|request| values.iter().any(|value| glob(value.as_bytes(), field(request).as_bytes())));
    }
    let size = params.number("MaxResults", 5..=1000, "InvalidParameterValue")?.unwrap_or(1000).min(fleet.page_size);
    let (page, next) = params.page(&requests, size)?;
    let items = page.iter().map(|request| {
        let fields = [
            text("spotInstanceRequestId", &request.id),
            text("instanceId", &request.instance),
            text("launchedAvailabilityZone", &request.zone),
            text("type", "one-time"),
            text("instanceInterruptionBehavior", "terminate"),
            text("state", request.state()),
            element("status", [text("code", request.code), text("updateTime", time(request.updated))]),
        ];
        element("item", fields)
    });
    let fields = [text("requestId", uuid()), element("spotInstanceRequestSet", items), optional("nextToken", next)];
    Ok(element("DescribeSpotInstanceRequestsResponse", fields))
}

fn select<'a>(fleet: &'a Fleet, params: &Params, field: Field) -> Result<Vec<&'a Instance>> {
    let filters = params.filters("Filter", "Value");
    let values = || filters.iter().flat_map(|filter| &filter.values);
    if values().count() > 200 || values().any(|value| value.len() > 255) {
        return Err(Error::new("FilterLimitExceeded", "Filters take at most 200 values of 255 characters."));
    }
    let mut instances = named(fleet, params)?;
    instances.retain(|instance| !fleet.impaired.contains_key(&instance.zone));
    for Filter { name, values } in &filters {
        // With thousands of instances, matching each of 200 ids as a pattern would slow the benchmark.
        let (patterns, plain): (HashSet<&str>, HashSet<&str>) = values.iter().partition(|it| it.contains(['*', '?']));
        let matches =
            |text: &str| plain.contains(text) || patterns.iter().any(|it| glob(it.as_bytes(), text.as_bytes()));
        let mut kept = Vec::new();
        for instance in instances {
            let invalid = || Error::new("InvalidParameterValue", format!("The filter '{name}' is invalid"));
            let actual = field(instance, name).ok_or_else(invalid)?;
            if actual.into_iter().any(matches) {
                kept.push(instance);
            }
        }
        instances = kept;
    }
    Ok(instances)
}

/// The instances that `InstanceId` names. One bad id fails the call, and none at all means every instance.
fn named<'a>(fleet: &'a Fleet, params: &Params) -> Result<Vec<&'a Instance>> {
    let mut ids = params.list("InstanceId");
    if ids.is_empty() {
        return Ok(fleet.instances.values().collect());
    }
    if params.get("MaxResults").is_some() {
        let message = "The parameter instancesSet cannot be used with the parameter maxResults";
        return Err(Error::new("InvalidParameterCombination", message));
    }
    ids.sort_unstable();
    ids.dedup();
    if let Some(id) = ids.iter().find(|id| !is_instance_id(id)) {
        return Err(Error::new("InvalidInstanceID.Malformed", format!("Invalid id: \"{id}\"")));
    }
    // AWS does not promise to name them all.
    let unknown: Vec<_> = ids.iter().copied().filter(|&id| !fleet.instances.contains_key(id)).take(20).collect();
    let message = match unknown[..] {
        [] => return Ok(ids.into_iter().map(|id| &fleet.instances[id]).collect()),
        [id] => format!("The instance ID '{id}' does not exist"),
        _ => format!("The instance IDs '{}' do not exist", unknown.join(", ")),
    };
    Err(Error::new("InvalidInstanceID.NotFound", message))
}

fn instance_field<'a>(instance: &'a Instance, name: &str) -> Option<Vec<&'a str>> {
    Some(match name {
        "instance-id" => vec![&instance.id],
        "instance-state-name" => vec![instance.state],
        "private-dns-name" => vec![dns_name(instance)],
        "tag-key" => instance.all_tags().map(|(key, _)| key).collect(),
        _ => {
            let wanted = name.strip_prefix("tag:")?;
            instance.all_tags().filter(|&(key, _)| key == wanted).map(|(_, value)| value).collect()
        }
    })
}

fn status_field<'a>(instance: &'a Instance, name: &str) -> Option<Vec<&'a str>> {
    Some(match name {
        "event.code" => instance.events.iter().map(|event| event.code.as_str()).collect(),
        "instance-state-name" => vec![instance.state],
        "instance-status.status" | "system-status.status" => vec![health(instance)],
        _ => return None,
    })
}

/// Matches with the wildcards `*` and `?`.
fn glob(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skipped| glob(rest, &text[skipped..])),
        ([wanted, rest @ ..], [first, text @ ..]) => (*wanted == b'?' || wanted == first) && glob(rest, text),
        (_, []) => false,
    }
}

fn reservation(instance: &Instance) -> String {
    let exists = instance.state != "terminated";
    let tags = instance.all_tags().map(|(key, value)| element("item", [text("key", key), text("value", value)]));
    let fields = [
        text("instanceId", &instance.id),
        state(instance),
        text("instanceType", &instance.kind),
        optional("imageId", instance.image.as_ref().map(|image| &image.id)),
        element("operator", [text("managed", instance.operated)]),
        optional("instanceLifecycle", instance.spot.then_some("spot")),
        optional("spotInstanceRequestId", SpotRequest::of(instance).map(|request| request.id)),
        text("launchTime", time(instance.launch_time)),
        element("placement", [text("availabilityZone", &instance.zone)]),
        text("privateDnsName", dns_name(instance)),
        optional("privateIpAddress", exists.then_some(instance.private_ip)),
        optional("ipAddress", instance.public_ip.filter(|_| exists)),
        element("tagSet", tags),
    ];
    let id = text("reservationId", instance.id.replacen('i', "r", 1));
    element("item", [id, text("ownerId", ACCOUNT), element("instancesSet", [element("item", fields)])])
}

fn status(instance: &Instance) -> String {
    let events = instance.events.iter().map(|event| {
        let fields = [
            text("instanceEventId", &event.id),
            text("code", &event.code),
            text("description", &event.description),
            text("notBefore", time(event.not_before)),
            optional("notAfter", event.not_after.map(time)),
        ];
        element("item", fields)
    });
    let fields = [
        text("instanceId", &instance.id),
        text("availabilityZone", &instance.zone),
        state(instance),
        element("instanceStatus", [text("status", health(instance))]),
        element("systemStatus", [text("status", health(instance))]),
        if instance.events.is_empty() { String::new() } else { element("eventsSet", events) },
    ];
    element("item", fields)
}

fn state(instance: &Instance) -> String {
    let states = ["pending", "running", "shutting-down", "terminated", "stopping", "stopped"];
    let code = states.iter().position(|&state| state == instance.state).map(|index| index * 16);
    element("instanceState", [optional("code", code), text("name", instance.state)])
}

fn health(instance: &Instance) -> &'static str {
    if instance.state == "running" { "ok" } else { "not-applicable" }
}

fn dns_name(instance: &Instance) -> &str {
    if instance.state == "terminated" { "" } else { &instance.private_dns_name }
}

fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S.000Z").to_string()
}
