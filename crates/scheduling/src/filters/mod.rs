//! kube-scheduler's filters, over numbered nodes.

pub mod contention;
pub mod inter_pod_affinity;
pub mod matching_pods;
pub mod node;
