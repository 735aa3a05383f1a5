//! The instance that the process runs on. In IMDS mode this stands in for EC2.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::{join, join_all};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;
use vacate_aws::Metadata;
use vacate_core::{InstanceId, InstanceInfo, Node};

/// A warning may be waiting for the identity, and can do without.
const PATIENCE: Duration = Duration::from_secs(3);
/// NTH's names for the fields of the identity document, and the items that it adds to those.
const FIELDS: [(&str, &str); 6] = [
    ("account-id", "accountId"),
    ("availability-zone", "availabilityZone"),
    ("instance-id", "instanceId"),
    ("instance-type", "instanceType"),
    ("local-ipv4", "privateIp"),
    ("region", "region"),
];
const ITEMS: [&str; 4] = ["instance-life-cycle", "local-hostname", "public-hostname", "public-ipv4"];

pub struct OwnInstance {
    pub metadata: Metadata,
    /// As much as has been read.
    identity: Mutex<BTreeMap<&'static str, String>>,
}

impl OwnInstance {
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, identity: Mutex::default() }
    }

    /// Reads the identity, unless all of it is known. Returns whether it is.
    pub async fn identify(&self) -> bool {
        let is_whole = || self.identity.lock().len() == FIELDS.len() + ITEMS.len();
        let document = async {
            let text = self.metadata.get("dynamic/instance-identity/document").await.ok()??;
            let document: Value = serde_json::from_str(&text).ok()?;
            InstanceId::parse(document["instanceId"].as_str()?)?;
            let fields = FIELDS.map(|(name, field)| (name, document[field].as_str().unwrap_or_default().to_owned()));
            self.identity.lock().extend(fields);
            Some(())
        };
        let items = ITEMS.map(async |name| {
            let text = self.metadata.get(&format!("meta-data/{name}")).await.ok()?.unwrap_or_default();
            self.identity.lock().insert(name, text.trim().to_owned())
        });
        is_whole() || timeout(PATIENCE, join(document, join_all(items))).await.is_ok_and(|_| is_whole())
    }

    /// The id in the identity.
    pub fn id(&self) -> Option<InstanceId> {
        InstanceId::parse(self.identity.lock().get("instance-id")?)
    }

    /// The instance's id, or else why `node` is not known to be its Node. Running there is consent, so it takes only
    /// one of the identity and the provider id, as long as the other does not contradict it.
    pub fn id_as(&self, node @ Node { name, .. }: &Node) -> Result<InstanceId, String> {
        match (self.id(), node.instance()) {
            (Some(own), Some(named)) if own != named => {
                Err(format!("this is instance {own}, and the provider id of the Node {name} names another, {named}"))
            }
            (own, named) => {
                own.or(named).ok_or_else(|| format!("neither the metadata service nor {name} names an instance"))
            }
        }
    }

    /// What EC2 would say. That the process runs shows that the instance does.
    pub fn info(&self) -> Arc<InstanceInfo> {
        let identity = self.identity.lock().clone();
        let [instance_type, zone, account, lifecycle] =
            ["instance-type", "availability-zone", "account-id", "instance-life-cycle"]
                .map(|name| identity.get(name).cloned().unwrap_or_default());
        Arc::new(InstanceInfo { instance_type, zone, account, lifecycle, identity, ..InstanceInfo::default() })
    }
}
