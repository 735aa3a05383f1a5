//! EC2 instances: their ids, and what EC2 says about them.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::Manager;

/// Allows for the coarse clocks behind launch times and events.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// A well-formed EC2 instance id. Ids go into EC2 filters, where `*` would match every instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct InstanceId(Arc<str>);

impl InstanceId {
    /// Accepts `i-` followed by 8 or 17 hex digits.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("i-")?;
        let hex = digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        (hex && matches!(digits.len(), 8 | 17)).then(|| Self(text.into()))
    }

    /// The instance that a Node's `spec.providerID` names. Fargate and hybrid nodes have none, whatever they are called.
    pub fn from_provider_id(provider_id: &str) -> Option<Self> {
        match provider_id.strip_prefix("aws://") {
            Some(path) => Self::parse(path.rsplit('/').next()?),
            None => Self::parse(provider_id),
        }
    }

    /// The id as AWS writes it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for InstanceId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not an EC2 instance id")
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The state of an instance, as EC2 names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "EC2's own names")]
pub enum InstanceState {
    Pending,
    #[default]
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl InstanceState {
    /// Reads EC2's name for a state, in any case.
    pub fn parse(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// EC2's name for the state.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn is_off(self) -> bool {
        matches!(self, Self::Stopped | Self::Terminated)
    }

    /// Whether the instance will never run again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Terminated)
    }
}

/// Which cluster an instance's `kubernetes.io/cluster/<name>` tags give it to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Membership {
    /// It has no such tag, or vacate was not told its own cluster's name.
    #[default]
    Unknown,
    /// This cluster.
    Ours,
    /// Other clusters only.
    Foreign,
}

/// What EC2 says about an instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstanceInfo {
    /// Whether it carries the managed tag, and is not left to its [`Self::manager`].
    pub managed: bool,
    /// The controller that drains it too.
    pub manager: Option<Manager>,
    /// Whose cluster tag it carries.
    pub membership: Membership,
    /// Its Auto Scaling group.
    pub group: Option<String>,
    /// Its state.
    pub state: InstanceState,
    /// When it last started: a stop and start moves this, a reboot does not.
    pub launched: Option<Timestamp>,
    /// Its private DNS name, which EC2 may leave out unless it is running.
    pub dns_name: Option<String>,
    /// Its type, such as `m7i.large`.
    pub instance_type: String,
    /// Its AMI.
    pub image: Option<String>,
    /// Its availability zone.
    pub zone: String,
    /// The account that owns it.
    pub account: String,
    /// `spot`, `on-demand` or another purchase option.
    pub lifecycle: String,
    /// The id of its Spot Instance request.
    pub spot_request: Option<String>,
    /// What its metadata service says, if that is where all this is from.
    pub identity: Option<Arc<InstanceIdentity>>,
}

/// An instance's identity document, and the items of its metadata that NTH adds to that.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the service's own names")]
pub struct InstanceIdentity {
    pub instance_id: InstanceId,
    pub account_id: String,
    pub instance_type: String,
    pub availability_zone: String,
    pub region: String,
    /// An instance may have IPv6 addresses only.
    pub private_ip: Option<String>,
    #[serde(skip)]
    pub instance_life_cycle: String,
    #[serde(skip)]
    pub local_hostname: String,
    #[serde(skip)]
    pub public_hostname: String,
    #[serde(skip)]
    pub public_ipv4: String,
}

impl InstanceInfo {
    /// Its private DNS name up to the first dot, while the instance is sure to hold it.
    pub fn host(&self) -> Option<&str> {
        self.dns_name.as_deref().filter(|_| !self.state.is_final())?.split('.').next()
    }

    /// This, as the successor of what was said `earlier`. An instance may lose its tags on the way out.
    #[must_use]
    pub fn succeeding(&self, earlier: Option<&Self>) -> Self {
        let was_managed = self.state.is_final() && earlier.is_some_and(|earlier| earlier.managed);
        Self { managed: self.managed || was_managed, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provider_ids_of_ec2_nodes_name_their_instance() {
        for provider_id in ["aws:///us-east-1a/i-0abc1234", "aws:////i-0abc1234", "i-0abc1234"] {
            assert_eq!(InstanceId::from_provider_id(provider_id).unwrap().as_str(), "i-0abc1234");
        }
    }

    #[test]
    fn other_provider_ids_name_no_instance() {
        for provider_id in [
            "",
            "aws:///us-east-1a/0a1b2c/fargate-ip-10-0-0-1.ec2.internal",
            "eks-hybrid:///us-east-1/prod/mi-0abc0000000000001",
            "eks-hybrid:///us-east-1/prod/i-0abc0000000000001",
            "aws:///us-east-1a/i-*",
            "aws:///us-east-1a/i-0abc",
        ] {
            assert_eq!(InstanceId::from_provider_id(provider_id), None, "{provider_id}");
        }
    }
}
