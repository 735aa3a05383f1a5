//! The other controllers that drain and replace nodes of their own.

use std::{collections::BTreeMap, fmt};

/// On an instance or a group, has vacate handle it although it has another [`Manager`].
pub const OPT_IN_TAG: &str = "vacate.dev/managed";
const NTH_TAG: &str = "aws-node-termination-handler/managed";

/// A controller that has its own drainer and roller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manager {
    /// Karpenter.
    Karpenter,
    /// EKS, in a managed node group.
    NodeGroup,
    /// An AWS service that EC2 or Auto Scaling names as the operator, as in EKS Auto Mode.
    Operator,
}

impl Manager {
    /// The one that the tags of an instance or a group show.
    pub fn of_tags(tags: &BTreeMap<String, String>) -> Option<Self> {
        if tags.contains_key("karpenter.sh/nodepool") || tags.contains_key("karpenter.sh/provisioner-name") {
            Some(Self::Karpenter)
        } else {
            tags.contains_key("eks:nodegroup-name").then_some(Self::NodeGroup)
        }
    }

    /// The one that a Node's labels show. A kubelet can set them, so this is good only for telling people.
    pub fn of_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        if labels.get("eks.amazonaws.com/compute-type").is_some_and(|kind| kind == "auto") {
            Some(Self::Operator)
        } else {
            Self::of_tags(labels).or(labels.contains_key("eks.amazonaws.com/nodegroup").then_some(Self::NodeGroup))
        }
    }

    /// Whether these tags ask for vacate all the same.
    pub fn is_overruled_by(tags: &BTreeMap<String, String>) -> bool {
        tags.contains_key(NTH_TAG) || tags.get(OPT_IN_TAG).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Karpenter => "Karpenter",
            Self::NodeGroup => "an EKS managed node group",
            Self::Operator => "EKS Auto Mode or another AWS service",
        })
    }
}
