//! Whether a controller reads this queue.

use vacate_cluster::Cluster;

use super::finding::{Finding, Topic};
use crate::{
    commands::controllers::{self, Controller, State, is_same_queue},
    settings::Settings,
};

pub const CONTROLLER: Topic = Topic("controller");

pub async fn check(cluster: &Cluster, settings: &Settings, queue_url: &str) -> Vec<Finding> {
    let reads_it = |queue: &str| is_same_queue(queue, queue_url);
    let finding = |Controller { state, message, status }| {
        let (namespace, lease) = status.map(|status| (status.namespace, status.lease)).unwrap_or_default();
        match state {
            State::Leading => CONTROLLER.ok(message),
            State::Unknown => CONTROLLER.unknown(message),
            State::NotReading => {
                CONTROLLER.fail(message, "See the findings for queue, credentials and iam, and its log.")
            }
            State::Down => CONTROLLER.fail(
                message,
                format!(
                    "See why with `kubectl -n {namespace} describe pod -l app.kubernetes.io/name=vacate`. If it was \
                     uninstalled, delete the Lease {lease} there."
                ),
            ),
        }
    };
    controllers::find(cluster, settings.namespace.as_deref(), reads_it).await.into_iter().map(finding).collect()
}
