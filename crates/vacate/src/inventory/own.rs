//! The instance that the process runs on, and its Node. In IMDS mode this stands in for EC2.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use vacate_aws::Metadata;
use vacate_core::{CallResult, Failure, InstanceId, InstanceIdentity, InstanceInfo, Membership, Node};

/// A warning may be waiting for the identity, and can do without.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct OwnInstance {
    pub metadata: Metadata,
    identity: Mutex<Option<Arc<InstanceIdentity>>>,
}

impl OwnInstance {
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, identity: Mutex::default() }
    }

    pub fn is_identified(&self) -> bool {
        self.identity.lock().is_some()
    }

    /// Reads the identity, and returns whether nothing of it is missing.
    pub async fn identify(&self) -> CallResult<bool> {
        let answer = timeout(PATIENCE, self.metadata.identity()).await;
        let (identity, is_whole) = answer.map_err(|elapsed| Failure::unavailable(&elapsed))??;
        *self.identity.lock() = Some(Arc::new(identity));
        Ok(is_whole)
    }

    /// The instance's id, or else why `node` is not known to be its Node. Running there is consent, so it takes only
    /// one of the identity and the provider id, as long as the other does not contradict it.
    pub fn id(&self, node: &Node) -> Result<InstanceId, String> {
        let name = &node.name;
        match (self.identity.lock().as_ref().map(|identity| identity.instance_id.clone()), node.instance()) {
            (Some(own), Some(named)) if own != named => {
                Err(format!("this is instance {own}, and the provider id of the Node {name} names another, {named}"))
            }
            (own, named) => own.or(named).ok_or_else(|| format!("nothing tells the instance of the Node {name} yet")),
        }
    }

    /// What EC2 would say. That the process runs shows that the instance does.
    pub fn info(&self) -> Arc<InstanceInfo> {
        let identity = self.identity.lock().clone();
        let fact = |read: fn(&InstanceIdentity) -> &String| identity.as_deref().map(read).cloned().unwrap_or_default();
        Arc::new(InstanceInfo {
            membership: Membership::Ours,
            instance_type: fact(|it| &it.instance_type),
            zone: fact(|it| &it.availability_zone),
            account: fact(|it| &it.account_id),
            lifecycle: fact(|it| &it.instance_life_cycle),
            identity,
            ..InstanceInfo::default()
        })
    }
}
