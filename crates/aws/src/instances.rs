//! What EC2 says about instances.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_sdk_ec2::{
    primitives::DateTime,
    types::{EventCode, Filter, Instance, InstanceStatusEvent},
};
use jiff::Timestamp;
use vacate_core::{Answer, Facts, InstanceId, InstanceState, Membership};

use crate::{Aws, session::TIMEOUT};

/// The most values that a filter takes, and a page size whose XML is still small.
const PAGE: u8 = 200;
/// EC2 takes longer the more instances it describes.
const TIME_FOR_EACH: Duration = Duration::from_millis(50);
const EVENT_CODES: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];
pub(crate) const CLUSTER_TAG: &str = "kubernetes.io/cluster/";

/// The account's instances, seen from one cluster.
#[derive(Clone)]
pub struct Instances {
    aws: Aws,
    managed_tag: String,
    cluster_name: Option<String>,
}

/// Maintenance that EC2 lists for an instance.
#[derive(Debug)]
pub struct ScheduledEvent {
    /// The instance.
    pub instance: InstanceId,
    /// EC2's id for the event.
    pub id: String,
    /// Its earliest start.
    pub start: Option<Timestamp>,
    /// Its latest end.
    pub end: Option<Timestamp>,
    /// It is completed or cancelled. Such events stay listed for up to a week.
    pub finished: bool,
}

impl Aws {
    /// The instances, of which those with `managed_tag` are to be handled.
    pub fn instances(&self, managed_tag: String, cluster_name: Option<String>) -> Instances {
        Instances { aws: self.clone(), managed_tag, cluster_name }
    }
}

impl Instances {
    /// The most instances that [`Self::describe`] takes in one call.
    pub const BATCH: usize = PAGE as usize;

    /// Describes those of up to [`Self::BATCH`] instances that exist.
    pub async fn describe(&self, ids: &[InstanceId]) -> Answer<HashMap<InstanceId, Arc<Facts>>> {
        let mut found = HashMap::new();
        // With a filter, unlike a list of ids, one unknown instance does not fail the call.
        if !ids.is_empty() {
            let filter = filter("instance-id", ids.iter().map(InstanceId::as_str));
            self.each(filter, ids.len(), |id, facts| drop(found.insert(id, Arc::new(facts)))).await?;
        }
        Ok(found)
    }

    /// The instances that hold any of up to [`Self::BATCH`] host names, whatever the domain.
    pub async fn holding(&self, hosts: &[&str]) -> Answer<Vec<(InstanceId, Arc<Facts>)>> {
        let mut found = Vec::new();
        if !hosts.is_empty() {
            let patterns: Vec<_> = hosts.iter().map(|host| format!("{host}.*")).collect();
            let filter = filter("private-dns-name", patterns.iter().map(String::as_str));
            self.each(filter, hosts.len(), |id, facts| found.push((id, Arc::new(facts)))).await?;
        }
        found.retain(|(_, facts)| facts.host().is_some());
        Ok(found)
    }

    /// All instances with the managed tag, in any state.
    pub async fn managed(&self) -> Answer<Vec<InstanceId>> {
        let mut found = Vec::new();
        self.each(filter("tag-key", [self.managed_tag.as_str()]), Self::BATCH, |id, _| found.push(id)).await?;
        Ok(found)
    }

    /// All scheduled events in the account and region.
    pub async fn scheduled_events(&self) -> Answer<Vec<ScheduledEvent>> {
        let (mut events, mut token) = (Vec::new(), None);
        loop {
            let page = self.aws.call("ec2:DescribeInstanceStatus", limit(Self::BATCH), |clients| {
                let request = clients.ec2.describe_instance_status().filters(filter("event.code", EVENT_CODES));
                request.include_all_instances(true).max_results(1000).set_next_token(token).send()
            });
            let page = page.await?;
            for status in page.instance_statuses() {
                if let Some(instance) = status.instance_id().and_then(InstanceId::parse) {
                    events.extend(status.events().iter().filter_map(|event| scheduled_event(&instance, event)));
                }
            }
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(events);
            }
        }
    }

    async fn each(&self, filter: Filter, expected: usize, mut found: impl FnMut(InstanceId, Facts)) -> Answer<()> {
        let mut token = None;
        loop {
            let page = self.aws.call("ec2:DescribeInstances", limit(expected), |clients| {
                let request = clients.ec2.describe_instances().filters(filter.clone());
                request.max_results(PAGE.into()).set_next_token(token).send()
            });
            let page = page.await?;
            for reservation in page.reservations() {
                for instance in reservation.instances() {
                    if let Some(id) = instance.instance_id().and_then(InstanceId::parse) {
                        found(id, self.facts(instance, reservation.owner_id()));
                    }
                }
            }
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(());
            }
        }
    }

    fn facts(&self, instance: &Instance, account: Option<&str>) -> Facts {
        let tag = |key: &str| instance.tags().iter().find(|tag| tag.key() == Some(key));
        let clusters: Vec<_> = instance.tags().iter().filter_map(|tag| tag.key()?.strip_prefix(CLUSTER_TAG)).collect();
        let state = instance.state().and_then(|state| InstanceState::parse(state.name()?.as_str()));
        Facts {
            managed: tag(&self.managed_tag).is_some(),
            membership: match self.cluster_name.as_deref() {
                Some(ours) if clusters.contains(&ours) => Membership::Ours,
                Some(_) if !clusters.is_empty() => Membership::Foreign,
                _ => Membership::Unknown,
            },
            group: tag("aws:autoscaling:groupName").and_then(|tag| tag.value.clone()),
            state: state.unwrap_or_default(),
            launched: instance.launch_time().and_then(timestamp),
            dns_name: instance.private_dns_name.clone().filter(|name| !name.is_empty()),
            instance_type: instance.instance_type().map(ToString::to_string).unwrap_or_default(),
            zone: instance.placement().and_then(|placement| placement.availability_zone.clone()).unwrap_or_default(),
            account: account.unwrap_or_default().to_owned(),
            lifecycle: instance.instance_lifecycle().map_or("on-demand", |lifecycle| lifecycle.as_str()).to_owned(),
        }
    }
}

fn scheduled_event(instance: &InstanceId, event: &InstanceStatusEvent) -> Option<ScheduledEvent> {
    // There is no field for an event's state.
    let description = event.description().unwrap_or_default();
    Some(ScheduledEvent {
        instance: instance.clone(),
        id: event.instance_event_id().or_else(|| event.code().map(EventCode::as_str))?.to_owned(),
        start: event.not_before().and_then(timestamp),
        end: event.not_after().and_then(timestamp),
        finished: description.starts_with("[Completed]") || description.starts_with("[Cancel"),
    })
}

fn filter<'a>(name: &str, values: impl IntoIterator<Item = &'a str>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(str::to_owned).collect())).build()
}

fn limit(instances: usize) -> Duration {
    TIMEOUT + TIME_FOR_EACH * instances.try_into().unwrap_or(PAGE.into())
}

fn timestamp(time: &DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok()
}
