//! What EC2 says about instances.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use aws_sdk_ec2::{
    error::ProvideErrorMetadata,
    primitives::DateTime,
    types::{EventCode, Filter, Instance, InstanceStatusEvent, Reservation},
};
use jiff::Timestamp;
use vacate_core::{CallResult, Failure, FailureKind, InstanceId, InstanceInfo, InstanceState, Manager, Membership};

use crate::{Aws, ScheduledEvent, session::TIMEOUT};

/// The most values that a filter takes, and a page size whose XML is still small.
const PAGE: u8 = 200;
/// EC2 takes longer the more instances it describes.
const TIME_FOR_EACH: Duration = Duration::from_millis(50);
const EVENT_CODES: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];
const NOT_FOUND: &str = "InvalidInstanceID.NotFound";
/// EC2 also says this of ids that look right, and that it could not have made.
const MALFORMED: &str = "InvalidInstanceID.Malformed";
pub(crate) const CLUSTER_TAG: &str = "kubernetes.io/cluster/";

/// The account's instances, seen from one cluster.
#[derive(Clone)]
pub struct Instances {
    aws: Aws,
    managed_tag: String,
    cluster_name: Option<String>,
}

/// What EC2 says about one instance; none if it says that there is no such instance.
pub type Described = CallResult<Option<Arc<InstanceInfo>>>;

impl Aws {
    /// The instances, of which those with `managed_tag` are to be handled.
    pub fn instances(&self, managed_tag: String, cluster_name: Option<String>) -> Instances {
        Instances { aws: self.clone(), managed_tag, cluster_name }
    }
}

impl Instances {
    /// The most instances that [`Self::describe`] takes in one call.
    pub const BATCH: usize = PAGE as usize;

    /// Describes those of up to [`Self::BATCH`] instances that EC2 tells of.
    pub async fn describe(&self, ids: &[InstanceId]) -> CallResult<HashMap<InstanceId, Arc<InstanceInfo>>> {
        let answers = ids.iter().zip(self.describe_each(ids).await?);
        Ok(answers.filter_map(|(id, answer)| Some((id.clone(), answer.ok()??))).collect())
    }

    /// Asks about up to [`Self::BATCH`] instances, with an answer for each.
    ///
    /// While a zone is impaired, EC2 answers only a call that names ids, and none from that zone. It may also just
    /// leave that zone's instances out, so an instance is unknown only if an error names it.
    pub async fn describe_each(&self, ids: &[InstanceId]) -> CallResult<Vec<Described>> {
        let (mut found, mut unknown) = (HashMap::new(), HashSet::new());
        let mut wanted: HashSet<_> = ids.iter().collect();
        // With no ids, the call would describe every instance.
        while !wanted.is_empty() {
            let output = self.aws.call("ec2:DescribeInstances", limit(wanted.len()), |clients| {
                let ids = wanted.iter().map(ToString::to_string).collect();
                let sent = clients.ec2.describe_instances().set_instance_ids(Some(ids)).send();
                async {
                    match sent.await {
                        Err(error) if matches!(error.code(), Some(NOT_FOUND | MALFORMED)) => {
                            Ok(Err(error.message().unwrap_or_default().to_owned()))
                        }
                        other => other.map(Ok),
                    }
                }
            });
            match output.await? {
                Ok(output) => {
                    found.extend(self.read(output.reservations()).map(|(id, info)| (id, Arc::new(info))));
                    break;
                }
                // One such id fails the call for all.
                Err(text) => {
                    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
                    let named: Vec<_> = words.filter_map(InstanceId::parse).filter(|id| wanted.remove(id)).collect();
                    if named.is_empty() {
                        return Err(Failure::new(FailureKind::Unavailable, &format!("ec2:DescribeInstances: {text}")));
                    }
                    unknown.extend(named);
                }
            }
        }
        let answer = |id| match found.get(id) {
            None if !unknown.contains(id) => Err(Failure::new(FailureKind::Omitted, "EC2 left the instance out")),
            info => Ok(info.cloned()),
        };
        Ok(ids.iter().map(answer).collect())
    }

    /// The instances that hold any of up to [`Self::BATCH`] host names, whatever the domain.
    pub async fn holding(&self, hosts: &[&str]) -> CallResult<Vec<(InstanceId, Arc<InstanceInfo>)>> {
        let mut found = Vec::new();
        if !hosts.is_empty() {
            let patterns: Vec<_> = hosts.iter().map(|host| format!("{host}.*")).collect();
            let filter = filter("private-dns-name", patterns.iter().map(String::as_str));
            self.each(filter, hosts.len(), |id, info| found.push((id, Arc::new(info)))).await?;
        }
        found.retain(|(_, info)| info.host().is_some());
        Ok(found)
    }

    /// All instances with the managed tag, in any state.
    pub async fn managed(&self) -> CallResult<Vec<InstanceId>> {
        let mut found = Vec::new();
        self.each(filter("tag-key", [self.managed_tag.as_str()]), Self::BATCH, |id, _| found.push(id)).await?;
        Ok(found)
    }

    /// All scheduled events in the account and region.
    pub async fn scheduled_events(&self) -> CallResult<Vec<ScheduledEvent>> {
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

    async fn each(
        &self,
        filter: Filter,
        expected: usize,
        mut found: impl FnMut(InstanceId, InstanceInfo),
    ) -> CallResult<()> {
        let mut token = None;
        loop {
            let page = self.aws.call("ec2:DescribeInstances", limit(expected), |clients| {
                let request = clients.ec2.describe_instances().filters(filter.clone());
                request.max_results(PAGE.into()).set_next_token(token).send()
            });
            let page = page.await?;
            self.read(page.reservations()).for_each(|(id, info)| found(id, info));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(());
            }
        }
    }

    fn read(&self, reservations: &[Reservation]) -> impl Iterator<Item = (InstanceId, InstanceInfo)> {
        let all = reservations.iter().flat_map(|it| it.instances().iter().map(|instance| (instance, it.owner_id())));
        all.filter_map(|(it, account)| Some((InstanceId::parse(it.instance_id()?)?, self.info(it, account))))
    }

    fn info(&self, instance: &Instance, account: Option<&str>) -> InstanceInfo {
        let tags: BTreeMap<_, _> = instance
            .tags()
            .iter()
            .filter_map(|it| Some((it.key.clone()?, it.value.clone().unwrap_or_default())))
            .collect();
        let clusters: Vec<_> = tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_TAG)).collect();
        // Auto Mode also has Karpenter's tags.
        let operated = instance.operator().is_some_and(|operator| operator.managed == Some(true));
        let manager = operated.then_some(Manager::Operator).or_else(|| Manager::of_tags(&tags));
        // Every instance of the cluster has its tag, so that one is no consent.
        let consents =
            manager.is_none() || !self.managed_tag.starts_with(CLUSTER_TAG) || Manager::is_overruled_by(&tags);
        let state = instance.state().and_then(|state| InstanceState::parse(state.name()?.as_str()));
        InstanceInfo {
            identity: None,
            managed: tags.contains_key(&self.managed_tag) && consents,
            manager,
            membership: match self.cluster_name.as_deref() {
                Some(ours) if clusters.contains(&ours) => Membership::Ours,
                Some(_) if !clusters.is_empty() => Membership::Foreign,
                _ => Membership::Unknown,
            },
            group: tags.get("aws:autoscaling:groupName").cloned(),
            state: state.unwrap_or_default(),
            launched: instance.launch_time().and_then(timestamp),
            dns_name: instance.private_dns_name.clone().filter(|name| !name.is_empty()),
            instance_type: instance.instance_type().map(ToString::to_string).unwrap_or_default(),
            image: instance.image_id.clone(),
            zone: instance.placement().and_then(|placement| placement.availability_zone.clone()).unwrap_or_default(),
            account: account.unwrap_or_default().to_owned(),
            lifecycle: instance.instance_lifecycle().map_or("on-demand", |lifecycle| lifecycle.as_str()).to_owned(),
            spot_request: instance.spot_instance_request_id.clone().filter(|id| !id.is_empty()),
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

pub(crate) fn filter<'a>(name: &str, values: impl IntoIterator<Item = &'a str>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(str::to_owned).collect())).build()
}

pub(crate) fn limit(instances: usize) -> Duration {
    TIMEOUT + TIME_FOR_EACH * instances.try_into().unwrap_or(PAGE.into())
}

pub(crate) fn timestamp(time: &DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok()
}
