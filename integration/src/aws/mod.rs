//! A stateful stand-in for SQS, EC2, Auto Scaling, Elastic Load Balancing and prices, which real SDKs reach over HTTP.
//!
//! `queue`, `instances`, `groups` and `target_groups` hold the state and what a test can do to it. `sqs`, `ec2`,
//! `autoscaling` and `elb` speak the wire protocols. Every call passes `gate`, which counts it and applies IAM and
//! faults.
//!
//! A method panics if it is given an instance, group or action that does not exist, as that is a mistake in the test.

mod autoscaling;
mod capacity;
mod ec2;
mod elb;
mod error;
mod gate;
mod groups;
mod instance_types;
mod instances;
mod launch_instances;
mod launches;
mod pools;
mod pricing;
mod query;
mod queue;
mod server;
mod spot;
mod sqs;
mod target_groups;
mod templates;
mod unverified;
mod zones;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, time::Instant};

pub(crate) use self::instance_types::InstanceType;
pub use self::{
    capacity::Capacity,
    gate::{Fault, NTH_ACTIONS},
    groups::{Group, Hook, LifecycleAction, Transition, TypeOverride},
    instances::{Instance, ScheduledEvent},
    pools::Pool,
    queue::{QueueSettings, QueuedMessage},
    spot::{Interruption, SPOT_WARNING, Warning},
    target_groups::TargetGroup,
    templates::{Image, Launch},
    unverified::Unverified,
    zones::Impairment,
};
use crate::{Journal, kubelet::Witness};

/// The account that owns everything.
pub const ACCOUNT: &str = "123456789012";
/// The only region.
pub const REGION: &str = "us-east-1";
/// The access key id that programs get by default. Any other is accepted too.
pub const ACCESS_KEY_ID: &str = "sandbox";
/// The group that instances are in by default. Its terminate hook is `drain` and its launch hook `join`.
pub const GROUP: &str = "workers";
/// The tag that instances have by default.
pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";

/// The stand-in. Clones share its state.
#[derive(Clone)]
pub struct Aws(Arc<Shared>);

struct Shared {
    endpoint: String,
    queue: Mutex<queue::Queue>,
    /// Wakes long polls.
    queue_changed: watch::Sender<()>,
    fleet: Mutex<Fleet>,
    rules: watch::Sender<gate::Rules>,
    calls: Mutex<BTreeMap<gate::Action, usize>>,
    journal: Journal,
    witness: Option<Arc<Witness>>,
}

/// What the services other than SQS know.
struct Fleet {
    instances: BTreeMap<String, Instance>,
    groups: BTreeMap<String, Group>,
    pending: Vec<groups::Pending>,
    target_groups: BTreeMap<String, TargetGroup>,
    templates: BTreeMap<String, templates::Template>,
    /// By instance.
    terminate_calls: BTreeMap<String, usize>,
    impaired: BTreeMap<String, Impairment>,
    exhausted: Vec<Pool>,
    /// The oldest first.
    activities: Vec<launches::Activity>,
    /// By group that is short of instances.
    next_launch: BTreeMap<String, Instant>,
    /// By instance that has stopped running without its group.
    dead_since: BTreeMap<String, Instant>,
    /// By instance.
    interrupted: BTreeMap<String, spot::SpotRequest>,
    /// The instances that Capacity Rebalancing replaces, where it is on.
    at_risk: BTreeSet<String>,
    /// See [`Unverified::launch_keeps_desired`].
    beyond_desired: BTreeSet<String>,
    launch_tokens: BTreeMap<String, launch_instances::Answered>,
    /// By instance type and zone.
    spot_prices: BTreeMap<(String, String), f64>,
    unverified: Unverified,
    page_size: usize,
    journal: Journal,
}

impl Aws {
    /// Starts on the current runtime, and runs until that ends.
    pub(crate) fn start(journal: Journal, witness: Option<Arc<Witness>>) -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let aws = Self(Arc::new(Shared {
            endpoint: format!("http://{}", listener.local_addr()?),
            queue: Mutex::new(queue::Queue::new(journal.clone())),
            queue_changed: watch::Sender::default(),
            fleet: Mutex::new(Fleet {
                instances: BTreeMap::new(),
                groups: BTreeMap::from([(GROUP.to_owned(), Group::default())]),
                pending: Vec::new(),
                target_groups: BTreeMap::new(),
                templates: BTreeMap::new(),
                terminate_calls: BTreeMap::new(),
                impaired: BTreeMap::new(),
                exhausted: Vec::new(),
                activities: Vec::new(),
                next_launch: BTreeMap::new(),
                dead_since: BTreeMap::new(),
                interrupted: BTreeMap::new(),
                at_risk: BTreeSet::new(),
                beyond_desired: BTreeSet::new(),
                launch_tokens: BTreeMap::new(),
                spot_prices: BTreeMap::new(),
                unverified: Unverified::default(),
                page_size: usize::MAX,
                journal: journal.clone(),
            }),
            rules: watch::Sender::default(),
            calls: Mutex::default(),
            journal,
            witness,
        }));
        tokio::spawn(server::serve(TcpListener::from_std(listener)?, aws.clone()));
        tokio::spawn(aws.clone().keep_time());
        Ok(aws)
    }

    /// The URL of all its services.
    pub fn endpoint(&self) -> &str {
        &self.0.endpoint
    }

    /// The variables that point an SDK or the AWS CLI here, with dummy credentials.
    pub fn environment(&self) -> [(&'static str, &str); 6] {
        [
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_REGION", REGION),
            ("AWS_DEFAULT_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", "sandbox"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
    }

    /// Cuts every listing into pages of at most this size, whatever the caller asks for.
    pub fn set_page_size(&self, items: usize) {
        self.0.fleet.lock().page_size = items.max(1);
    }

    async fn keep_time(self) {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            self.0.queue.lock().enforce_retention();
            self.0.fleet.lock().enforce_timeouts();
            self.0.fleet.lock().reclaim_due();
            let actions = self.0.fleet.lock().scale();
            self.announce(&actions);
        }
    }

    async fn pods_left(&self, instances: &[String]) -> Option<Vec<String>> {
        let witness = self.0.witness.as_ref()?;
        for pending in self.0.fleet.lock().pending.iter().filter(|pending| pending.is_about_to_expire()) {
            witness.deadline_has_come(&pending.action.instance);
        }
        witness.pods_left(instances).await
    }
}
