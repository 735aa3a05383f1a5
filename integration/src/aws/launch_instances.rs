//! `LaunchInstances`, which launches while the caller waits and replays its reply for the same token.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Aws, Capacity, Fleet, Group, Launch, LifecycleAction, Transition,
    autoscaling::{group, invalid, required},
    error::{Error, Result},
    launches::{Activity, Failure},
    query::{Params, element, text},
};
use crate::Event;

const TOKEN_LIFETIME: Duration = Duration::from_hours(8);

#[derive(PartialEq)]
struct Request {
    group: String,
    capacity: usize,
    zone: String,
    /// Whether the group goes on trying by itself after a failure.
    retries: bool,
}

/// What a token stands for.
pub(super) struct Answered {
    request: Request,
    reply: String,
    expires: Timestamp,
}

pub(super) fn perform(aws: &Aws, params: &Params) -> Result<String> {
    let mut fleet = aws.0.fleet.lock();
    let token = required(params, "ClientToken")?;
    if token.len() > 64 {
        return Err(invalid("ClientToken must have length less than or equal to 64"));
    }
    let (name, group) = group(&fleet, params)?;
    let (request, group) = (parse(name, group, params)?, group.clone());
    if let Some(earlier) = fleet.launch_tokens.get(token).filter(|it| Timestamp::now() < it.expires) {
        let mismatch = || Error::new("IdempotentParameterMismatch", "The token was used with other parameters.");
        return (earlier.request == request).then(|| earlier.reply.clone()).ok_or_else(mismatch);
    }
    check(&fleet, &group, &request)?;

    let (results, actions) = launch(&mut fleet, &group, &request)?;
    let reply = [text("AutoScalingGroupName", &request.group), text("ClientToken", token), results].concat();
    let answered = Answered { request, reply: reply.clone(), expires: Timestamp::now() + TOKEN_LIFETIME };
    fleet.launch_tokens.insert(token.to_owned(), answered);
    drop(fleet);
    aws.announce(&actions);
    Ok(reply)
}

fn parse(name: &str, group: &Group, params: &Params) -> Result<Request> {
    let capacity = params.number("RequestedCapacity", 1..=100, "ValidationError")?;
    let zone = match (&params.list("AvailabilityZones.member")[..], &group.zones[..]) {
        ([zone], _) => (*zone).to_owned(),
        ([], [only]) => only.clone(),
        _ => return Err(invalid("Exactly one Availability Zone must be specified.")),
    };
    let retries = match params.get("RetryStrategy") {
        None | Some("none") => false,
        Some("retry-with-group-configuration") => true,
        Some(other) => return Err(invalid(format!("{other} is not a valid RetryStrategy"))),
    };
    let capacity = capacity.ok_or_else(|| invalid("RequestedCapacity is required"))?;
    Ok(Request { group: name.to_owned(), capacity, zone, retries })
}

fn check(fleet: &Fleet, group: &Group, request: &Request) -> Result<()> {
    let unsupported = |what| Err(invalid(format!("LaunchInstances is not supported for groups with {what}.")));
    let uncounted = fleet.members(&request.group).filter(|it| fleet.beyond_desired.contains(&it.id)).count();
    let fits = |Capacity { desired, max, .. }| desired + uncounted + request.capacity <= max;
    if matches!(group.launch, Some(Launch::Configuration(_))) {
        unsupported("a launch configuration")
    } else if group.warm_pool {
        unsupported("a warm pool")
    } else if group.spot && group.on_demand_base > 0 {
        unsupported("both On-Demand and Spot Instances")
    } else if group.launch_suspended {
        Err(invalid("The Launch process is suspended."))
    } else if !group.zones.contains(&request.zone) {
        Err(invalid(format!("The Availability Zone {} is not one of the group's.", request.zone)))
    } else if !group.capacity.is_some_and(fits) {
        Err(invalid("The requested capacity would exceed the group's max size."))
    } else {
        Ok(())
    }
}

fn launch(fleet: &mut Fleet, group: &Group, request: &Request) -> Result<(String, Vec<LifecycleAction>)> {
    let Request { group: name, capacity, zone, retries } = request;
    fleet.journal.record(Event::LaunchRequested { group: name.clone(), zone: zone.clone(), capacity: *capacity });
    let (mut instances, mut errors, mut actions) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..*capacity {
        let Activity { kind, spot, outcome, .. } = fleet.launch_in(name, group, zone);
        let market = if *spot { "Spot" } else { "OnDemand" };
        let pool = [text("InstanceType", kind), text("MarketType", market), text("AvailabilityZone", zone)].concat();
        match outcome {
            Ok(id) => {
                let id = id.clone();
                instances.push(element("member", [pool, element("InstanceIds", [text("member", &id)])]));
                actions.extend(fleet.start_hooks(&id, Transition::Launch));
                if fleet.unverified.launch_keeps_desired {
                    fleet.beyond_desired.insert(id);
                } else {
                    fleet.resize(name, 1)?;
                }
            }
            Err(Failure { code, message }) => {
                errors = vec![element("member", [pool, text("ErrorCode", code), text("ErrorMessage", message)])];
                fleet.resize(name, isize::from(*retries))?;
            }
        }
    }
    Ok((element("Instances", instances) + &element("Errors", errors), actions))
}

impl Aws {
    /// Makes the tokens of `LaunchInstances` that much older. After 8 hours a token launches anew.
    pub fn age_launch_tokens(&self, by: Duration) {
        self.0.fleet.lock().launch_tokens.values_mut().for_each(|answered| answered.expires -= by);
    }
}
