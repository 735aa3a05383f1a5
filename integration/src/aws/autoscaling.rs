//! Auto Scaling over its query protocol.

use std::slice;

use tokio::time::Instant;

use super::{
    Aws, Capacity, Fleet, Group, Instance, Launch,
    error::{Error, Result},
    groups::Pending,
    launch_instances,
    launches::{Activity, Failure},
    query::{Filter, Params, element, optional, text},
    templates::template_id,
};
use crate::{Event, messages, uuid};

pub(super) const VERSION: &str = "2011-01-01";
pub(super) const ACTIONS: &[&str] = &[
    "CompleteLifecycleAction",
    "DescribeAutoScalingGroups",
    "DescribeAutoScalingInstances",
    "DescribeInstanceRefreshes",
    "DescribeLifecycleHooks",
    "DescribePolicies",
    "DescribeScalingActivities",
    "DescribeTags",
    "EnterStandby",
    "ExitStandby",
    "LaunchInstances",
    "RecordLifecycleActionHeartbeat",
    "TerminateInstanceInAutoScalingGroup",
];

/// Nearly every mistake has this code, so callers must read the text.
const VALIDATION: &str = "ValidationError";

pub(super) async fn perform(aws: &Aws, action: &str, params: &Params) -> Result<String> {
    let fleet = || aws.0.fleet.lock();
    let result = match action {
        "CompleteLifecycleAction" => complete(aws, params).await?,
        "RecordLifecycleActionHeartbeat" => heartbeat(&mut fleet(), params)?,
        "DescribeLifecycleHooks" => describe_hooks(&fleet(), params)?,
        "DescribeAutoScalingInstances" => describe_instances(&fleet(), params)?,
        "DescribeAutoScalingGroups" => describe_groups(&fleet(), params)?,
        "DescribeInstanceRefreshes" => describe_refreshes(&fleet(), params)?,
        "DescribePolicies" => describe_policies(&fleet(), params)?,
        "DescribeScalingActivities" => describe_activities(&fleet(), params)?,
        "LaunchInstances" => launch_instances::perform(aws, params)?,
        "EnterStandby" => {
            let decrement = should_decrement(params)?;
            with_instances(params, |group, ids| fleet().enter_standby(group, ids, decrement))?
        }
        "ExitStandby" => {
            with_instances(params, |group, ids| ids.iter().try_for_each(|id| fleet().exit_standby(group, id)))?
        }
        "TerminateInstanceInAutoScalingGroup" => terminate(aws, params).await?,
        _ => describe_tags(&fleet(), params)?,
    };
    let metadata = element("ResponseMetadata", [text("RequestId", uuid())]);
    Ok(element(&format!("{action}Response"), [element(&format!("{action}Result"), [result]), metadata]))
}

async fn complete(aws: &Aws, params: &Params) -> Result<String> {
    let result = required(params, "LifecycleActionResult")?;
    if !matches!(result, "CONTINUE" | "ABANDON") {
        return Err(invalid("LifecycleActionResult must be CONTINUE or ABANDON"));
    }
    let action = {
        let fleet = aws.0.fleet.lock();
        fleet.pending[find_action(&fleet, params)?].action.clone()
    };
    let pods_left =
        if action.transition.is_launch() { None } else { aws.pods_left(slice::from_ref(&action.instance)).await };

    let mut fleet = aws.0.fleet.lock();
    // It may have ended while the pods were listed.
    let index = find_action(&fleet, params)?;
    let (hook, instance) = (action.hook, action.instance);
    fleet.journal.record(Event::HookCompleted { hook, instance, result: result.to_owned(), pods_left });
    fleet.finish(index, result);
    Ok(String::new())
}

fn heartbeat(fleet: &mut Fleet, params: &Params) -> Result<String> {
    let index = find_action(fleet, params)?;
    let Pending { action, last_heartbeat, .. } = &mut fleet.pending[index];
    *last_heartbeat = Instant::now();
    fleet.journal.record(Event::HookHeartbeat { hook: action.hook.clone(), instance: action.instance.clone() });
    Ok(String::new())
}

async fn terminate(aws: &Aws, params: &Params) -> Result<String> {
    let (id, decrement) = (required(params, "InstanceId")?, should_decrement(params)?);
    let pods_left = aws.pods_left(&[id.to_owned()]).await;
    let actions = aws.0.fleet.lock().terminate(id, decrement, pods_left)?;
    aws.announce(&actions);
    Ok(element("Activity", activity()))
}

fn with_instances(params: &Params, act: impl Fn(&str, &[&str]) -> Result<()>) -> Result<String> {
    let (group, ids) = (required(params, "AutoScalingGroupName")?, params.list("InstanceIds.member"));
    if !(1..=20).contains(&ids.len()) {
        return Err(invalid("InstanceIds takes from 1 to 20 values"));
    }
    act(group, &ids)?;
    Ok(element("Activities", ids.iter().map(|_| element("member", activity()))))
}

fn should_decrement(params: &Params) -> Result<bool> {
    let name = "ShouldDecrementDesiredCapacity";
    required(params, name)?.parse().map_err(|_| invalid(format!("{name} must be true or false")))
}

fn activity() -> [String; 2] {
    [text("ActivityId", uuid()), text("StatusCode", "InProgress")]
}

fn find_action(fleet: &Fleet, params: &Params) -> Result<usize> {
    let (group, _) = group(fleet, params)?;
    let hook = required(params, "LifecycleHookName")?;
    let (token, id) = (params.get("LifecycleActionToken"), params.get("InstanceId"));
    let wanted = match (token, id) {
        (Some(token), _) if token.len() != 36 => return Err(invalid("LifecycleActionToken must have length 36")),
        (Some(token), _) => format!("token {token}"),
        (None, Some(id)) => format!("instance ID {id}"),
        (None, None) => return Err(invalid("Either LifecycleActionToken or InstanceId is required")),
    };
    let index = fleet.pending.iter().position(|Pending { action, .. }| {
        (action.group == group && action.hook == hook)
            && token.is_none_or(|token| action.token == token)
            && id.is_none_or(|id| action.instance == id)
    });
    index.ok_or_else(|| invalid(format!("No active Lifecycle Action found with {wanted}")))
}

fn describe_hooks(fleet: &Fleet, params: &Params) -> Result<String> {
    let (name, group) = group(fleet, params)?;
    let names = names(params, "LifecycleHookNames")?;
    let hooks = group.hooks.iter().filter(|hook| selects(&names, &hook.name)).map(|hook| {
        let fields = [
            text("LifecycleHookName", &hook.name),
            text("AutoScalingGroupName", name),
            text("LifecycleTransition", messages::transition_name(hook.on_launch)),
            text("HeartbeatTimeout", hook.heartbeat_timeout.as_secs()),
            text("GlobalTimeout", hook.global_timeout().as_secs()),
            text("DefaultResult", hook.default_result),
        ];
        element("member", fields)
    });
    Ok(element("LifecycleHooks", hooks))
}

fn describe_instances(fleet: &Fleet, params: &Params) -> Result<String> {
    let ids = names(params, "InstanceIds")?;
    let instances: Vec<_> = members(fleet).filter(|instance| selects(&ids, &instance.id)).collect();
    listing(fleet, params, "AutoScalingInstances", 50, &instances, |instance| {
        instance_fields(instance) + &optional("AutoScalingGroupName", instance.group.as_ref())
    })
}

fn describe_groups(fleet: &Fleet, params: &Params) -> Result<String> {
    let names = names(params, "AutoScalingGroupNames")?;
    let mut groups: Vec<_> = fleet.groups.iter().filter(|(name, _)| selects(&names, name)).collect();
    for Filter { name, values } in params.filters("Filters.member", "Values.member") {
        let wanted_key = name.strip_prefix("tag:");
        if wanted_key.is_none() && !matches!(name, "tag-key" | "tag-value") {
            return Err(invalid(format!("Filter name {name} is not valid")));
        }
        let matches = |(key, value): (&String, &String)| {
            wanted_key.is_none_or(|wanted| wanted == key)
                && selects(&values, if name == "tag-key" { key } else { value })
        };
        groups.retain(|(_, group)| group.tags.iter().any(matches));
    }
    listing(fleet, params, "AutoScalingGroups", 100, &groups, |&(name, group)| group_fields(fleet, name, group))
}

fn describe_refreshes(fleet: &Fleet, params: &Params) -> Result<String> {
    let (name, group) = group(fleet, params)?;
    listing(fleet, params, "InstanceRefreshes", 100, group.refresh.as_slice(), |status| {
        [text("InstanceRefreshId", "latest"), text("AutoScalingGroupName", name), text("Status", status)].concat()
    })
}

fn describe_policies(fleet: &Fleet, params: &Params) -> Result<String> {
    let (name, group) = group(fleet, params)?;
    listing(fleet, params, "ScalingPolicies", 100, group.has_scaling_policy.then_some("cpu").as_slice(), |policy| {
        [text("PolicyName", policy), text("AutoScalingGroupName", name), text("Enabled", true)].concat()
    })
}

/// Without a group's name, it lists the whole account's.
fn describe_activities(fleet: &Fleet, params: &Params) -> Result<String> {
    let name = params.get("AutoScalingGroupName");
    let activities: Vec<_> =
        fleet.activities.iter().rev().filter(|it| name.is_none_or(|name| it.group == name)).collect();
    listing(fleet, params, "Activities", 100, &activities, |activity| activity_fields(activity))
}

fn activity_fields(Activity { id, group, zone, spot, time, outcome, .. }: &Activity) -> String {
    let (status, description, message) = match outcome {
        Ok(instance) => ("Successful", format!("Launching a new EC2 instance: {instance}"), None),
        Err(Failure { code, message }) => {
            let market = if *spot { "Spot" } else { "On-Demand" };
            let message =
                format!("Could not launch {market} Instances. {code} - {message} Launching EC2 instance failed.");
            ("Failed", format!("Launching a new EC2 instance.  Status Reason: {message}"), Some(message))
        }
    };
    [
        text("ActivityId", id),
        text("AutoScalingGroupName", group),
        text("Description", description),
        text("Cause", "An instance was started in response to a difference between desired and actual capacity."),
        text("StartTime", format!("{time:.3}")),
        text("EndTime", format!("{time:.0}")),
        text("StatusCode", status),
        optional("StatusMessage", message),
        text("Progress", 100),
        text("Details", serde_json::json!({"Availability Zone": zone})),
    ]
    .concat()
}

fn describe_tags(fleet: &Fleet, params: &Params) -> Result<String> {
    let mut tags: Vec<_> = fleet
        .groups
        .iter()
        .flat_map(|(name, group)| group.tags.iter().map(move |(key, value)| [name, key, value]))
        .collect();
    for Filter { name, values } in params.filters("Filters.member", "Values.member") {
        let column = ["auto-scaling-group", "key", "value"].iter().position(|&known| known == name);
        let column = column.ok_or_else(|| invalid(format!("Filter name {name} is not valid")))?;
        tags.retain(|tag| selects(&values, tag[column]));
    }
    listing(fleet, params, "Tags", 100, &tags, |[group, key, value]| tag_fields(group, key, value))
}

fn listing<T>(
    fleet: &Fleet,
    params: &Params,
    name: &str,
    max_records: usize,
    items: &[T],
    fields: impl Fn(&T) -> String,
) -> Result<String> {
    let size = params.number("MaxRecords", 1..=max_records, VALIDATION)?.unwrap_or(50).min(fleet.page_size);
    let (page, next) = params.page(items, size)?;
    Ok(element(name, page.iter().map(|item| element("member", [fields(item)]))) + &optional("NextToken", next))
}

fn group_fields(fleet: &Fleet, name: &str, group: &Group) -> String {
    // A group does not list its warm pool.
    let instances: Vec<_> = members(fleet)
        .filter(|instance| instance.group.as_deref() == Some(name) && !instance.lifecycle_state.starts_with("Warmed"))
        .collect();
    let staying = instances.iter().filter(|instance| !instance.lifecycle_state.starts_with("Terminating")).count();
    let capacity = group.capacity.unwrap_or(Capacity { min: 0, desired: staying, max: staying.max(100) });
    let suspended = [("Launch", group.launch_suspended), ("AZRebalance", group.rebalance_suspended)]
        .into_iter()
        .filter(|(_, suspended)| *suspended)
        .map(|(process, _)| element("member", [text("ProcessName", process)]));
    [
        text("AutoScalingGroupName", name),
        text("AutoScalingGroupARN", messages::group_arn(name)),
        text("MinSize", capacity.min),
        text("MaxSize", capacity.max),
        text("DesiredCapacity", capacity.desired),
        text("DefaultCooldown", 300),
        text("HealthCheckType", "EC2"),
        text("CreatedTime", "2020-01-01T00:00:00Z"),
        element("AvailabilityZones", group.zones.iter().map(|zone| text("member", zone))),
        if group.overrides.is_empty() && group.on_demand_base == 0 {
            launch_field("LaunchTemplate", group.launch.as_ref())
        } else {
            mixed_policy(group)
        },
        element("SuspendedProcesses", suspended),
        text("CapacityRebalance", group.capacity_rebalance),
        if group.warm_pool { element("WarmPoolConfiguration", [text("PoolState", "Stopped")]) } else { String::new() },
        if group.operated { element("Operator", [text("Principal", "eks.amazonaws.com")]) } else { String::new() },
        element("TargetGroupARNs", group.target_groups.iter().map(|arn| text("member", arn))),
        element("Instances", instances.iter().map(|instance| element("member", [instance_fields(instance)]))),
        element("Tags", group.tags.iter().map(|(key, value)| element("member", [tag_fields(name, key, value)]))),
    ]
    .concat()
}

fn mixed_policy(group: &Group) -> String {
    let template = |launch: &Option<Launch>| launch_field("LaunchTemplateSpecification", launch.as_ref());
    let overrides =
        group.overrides.iter().map(|it| element("member", [text("InstanceType", &it.kind), template(&it.launch)]));
    let distribution = [
        text("OnDemandBaseCapacity", group.on_demand_base),
        text("OnDemandPercentageAboveBaseCapacity", if group.spot { 0 } else { 100 }),
    ];
    element(
        "MixedInstancesPolicy",
        [
            element("LaunchTemplate", [template(&group.launch), element("Overrides", overrides)]),
            element("InstancesDistribution", distribution),
        ],
    )
}

fn launch_field(template_element: &str, launch: Option<&Launch>) -> String {
    match launch {
        None => String::new(),
        Some(Launch::Configuration(name)) => text("LaunchConfigurationName", name),
        Some(Launch::Template { name, version }) => element(
            template_element,
            [text("LaunchTemplateId", template_id(name)), text("LaunchTemplateName", name), text("Version", version)],
        ),
    }
}

fn instance_fields(instance: &Instance) -> String {
    [
        text("InstanceId", &instance.id),
        text("InstanceType", &instance.kind),
        text("AvailabilityZone", &instance.zone),
        text("LifecycleState", instance.lifecycle_state),
        text("HealthStatus", "Healthy"),
        text("ProtectedFromScaleIn", instance.protected),
        launch_field("LaunchTemplate", instance.launch.as_ref()),
    ]
    .concat()
}

fn tag_fields(group: &str, key: &str, value: &str) -> String {
    [
        text("ResourceId", group),
        text("ResourceType", "auto-scaling-group"),
        text("Key", key),
        text("Value", value),
        text("PropagateAtLaunch", false),
    ]
    .concat()
}

fn members(fleet: &Fleet) -> impl Iterator<Item = &Instance> {
    fleet.instances.values().filter(|instance| instance.group.is_some() && instance.lifecycle_state != "Terminated")
}

pub(super) fn group<'a>(fleet: &'a Fleet, params: &'a Params) -> Result<(&'a str, &'a Group)> {
    let name = required(params, "AutoScalingGroupName")?;
    Ok((name, fleet.groups.get(name).ok_or_else(|| invalid(format!("Group {name} not found")))?))
}

fn names<'a>(params: &'a Params, list: &str) -> Result<Vec<&'a str>> {
    let names = params.list(&format!("{list}.member"));
    if names.len() > 50 { Err(invalid(format!("{list} takes at most 50 values"))) } else { Ok(names) }
}

/// An empty list selects everything.
fn selects(list: &[&str], name: &str) -> bool {
    list.is_empty() || list.contains(&name)
}

pub(super) fn required<'a>(params: &'a Params, name: &str) -> Result<&'a str> {
    params.get(name).filter(|value| !value.is_empty()).ok_or_else(|| invalid(format!("{name} is required")))
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(VALIDATION, message)
}
