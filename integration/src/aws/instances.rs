//! EC2 instances and their scheduled events.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use jiff::Timestamp;

use super::{Aws, Fleet, GROUP, Image, Launch, MANAGED_TAG, REGION};

/// An instance. The default is a new one: running, on demand, managed, and in service in the default group.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Such as `i-0abc0000000000001`.
    pub id: String,
    /// `pending`, `running`, `stopping`, `stopped`, `shutting-down` or `terminated`.
    pub state: &'static str,
    /// Such as `m5.large`.
    pub kind: String,
    /// Its availability zone.
    pub zone: String,
    /// Whether it is a spot instance.
    pub spot: bool,
    /// Whether an AWS service manages it, as EKS Auto Mode does.
    pub operated: bool,
    /// When it last started.
    pub launch_time: Timestamp,
    /// Not reported once it is terminated, like the addresses.
    pub private_dns_name: String,
    /// Its private address.
    pub private_ip: Ipv4Addr,
    /// Its public address.
    pub public_ip: Option<Ipv4Addr>,
    /// EC2 also reports the group, as the tag `aws:autoscaling:groupName`.
    pub tags: BTreeMap<String, String>,
    /// Its Auto Scaling group, which comes into being with its first instance.
    pub group: Option<String>,
    /// Its state in that group, such as `InService` or `Terminating:Wait`.
    pub lifecycle_state: &'static str,
    /// Whether it is protected from scale-in. As in AWS, that does not stop a call to terminate it.
    pub protected: bool,
    /// What `DescribeInstanceStatus` lists.
    pub events: Vec<ScheduledEvent>,
    /// What Auto Scaling says that it was launched from.
    pub launch: Option<Launch>,
    /// How it boots, if a live group launched it. Only then does its Node come and go by itself.
    pub image: Option<Image>,
}

impl Default for Instance {
    fn default() -> Self {
        static LAUNCHED: AtomicU32 = AtomicU32::new(1);
        let number = LAUNCHED.fetch_add(1, Ordering::Relaxed);
        let private_ip = Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + number);
        Self {
            id: format!("i-0abc{number:013x}"),
            state: "running",
            kind: Self::DEFAULT_TYPE.to_owned(),
            zone: format!("{REGION}a"),
            spot: false,
            operated: false,
            launch_time: Timestamp::now() - Duration::from_hours(1),
            private_dns_name: format!("ip-{}.ec2.internal", private_ip.to_string().replace('.', "-")),
            private_ip,
            public_ip: None,
            tags: BTreeMap::from([(MANAGED_TAG.to_owned(), "true".to_owned())]),
            group: Some(GROUP.to_owned()),
            lifecycle_state: "InService",
            protected: false,
            events: Vec::new(),
            launch: None,
            image: None,
        }
    }
}

impl Instance {
    pub(super) const DEFAULT_TYPE: &str = "m5.large";

    pub(super) fn all_tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let group = self.group.as_deref().map(|group| ("aws:autoscaling:groupName", group));
        self.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(group)
    }
}

/// Maintenance that EC2 has scheduled for an instance.
#[derive(Clone, Debug)]
pub struct ScheduledEvent {
    /// Its `InstanceEventId`.
    pub id: String,
    /// `instance-reboot`, `system-reboot`, `system-maintenance`, `instance-retirement` or `instance-stop`.
    pub code: String,
    /// Starts with `[Completed]` or `[Canceled]` once it is over.
    pub description: String,
    /// Its earliest start.
    pub not_before: Timestamp,
    /// Its latest end.
    pub not_after: Option<Timestamp>,
}

impl Fleet {
    pub(super) fn instance_mut(&mut self, id: &str) -> &mut Instance {
        self.instances.get_mut(id).unwrap_or_else(|| panic!("the stand-in has no instance {id}"))
    }
}

impl Aws {
    /// Adds or replaces an instance, without a Node, and returns its id.
    pub fn add_instance(&self, instance: Instance) -> String {
        let mut fleet = self.0.fleet.lock();
        if let Some(group) = &instance.group {
            fleet.groups.entry(group.clone()).or_default();
        }
        let id = instance.id.clone();
        fleet.instances.insert(id.clone(), instance);
        id
    }

    /// An instance as it is now.
    pub fn instance(&self, id: &str) -> Instance {
        self.0.fleet.lock().instance_mut(id).clone()
    }

    /// Changes an instance. No message is sent.
    pub fn edit_instance(&self, id: &str, edit: impl FnOnce(&mut Instance)) {
        edit(self.0.fleet.lock().instance_mut(id));
    }

    /// Forgets an instance, as EC2 does some time after its termination.
    pub fn remove_instance(&self, id: &str) {
        let mut fleet = self.0.fleet.lock();
        fleet.instances.remove(id);
        fleet.pending.retain(|pending| pending.action.instance != id);
    }

    /// Schedules two hours of maintenance with a [`ScheduledEvent::code`]. No message is sent.
    pub fn schedule_event(&self, id: &str, code: &str, not_before: Timestamp) {
        let event = ScheduledEvent {
            id: format!("instance-event-0{:016x}", fastrand::u64(..)),
            code: code.to_owned(),
            description: "The instance is scheduled for maintenance".to_owned(),
            not_before,
            not_after: Some(not_before + Duration::from_hours(2)),
        };
        self.edit_instance(id, |instance| instance.events.push(event));
    }

    /// Marks an instance's open events `[Completed]`. They stay listed.
    pub fn complete_events(&self, id: &str) {
        self.close_events(id, "[Completed] ");
    }

    /// Marks an instance's open events `[Canceled]`. They stay listed.
    pub fn cancel_events(&self, id: &str) {
        self.close_events(id, "[Canceled] ");
    }

    fn close_events(&self, id: &str, mark: &str) {
        self.edit_instance(id, |instance| {
            for event in instance.events.iter_mut().filter(|event| !event.description.starts_with('[')) {
                event.description.insert_str(0, mark);
            }
        });
    }
}
