//! kube-scheduler's filters, over numbered nodes. `TaintToleration` and `VolumeBinding` are a few lines of [`node`].

pub mod contention;
pub mod inter_pod_affinity;
pub mod matching_pods;
pub mod node;
mod node_affinity;
pub mod node_resources;
mod pod_topology_spread;
pub mod topology;
