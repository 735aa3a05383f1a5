//! Which mode the controller runs in, and the settings that belong to the other.

use anyhow::{Context, Result, bail, ensure};
use vacate_core::{Action, Handling, Mode, sources::MetadataItem};

use super::{
    flags::{Flags, ImdsFlags, METADATA_URL},
    values::{given, is_http, is_object_name, within},
};

pub struct ImdsSettings {
    pub url: String,
    pub tries: u32,
    pub node: String,
    /// What to poll.
    pub items: Vec<MetadataItem>,
}

pub fn mode(flags: &ImdsFlags) -> (Mode, Handling) {
    if flags.enable_sqs_termination_draining {
        return (Mode::Queue, Handling::default());
    }
    // These hold for the reasons that were recorded under earlier settings too.
    let rebalance = if flags.enable_rebalance_draining { Action::Drain } else { Action::Cordon };
    let maintenance = if flags.enable_scheduled_event_draining { Action::Drain } else { Action::Ignore };
    (Mode::Imds, Handling { rebalance, maintenance, ..Handling::default() })
}

pub fn unused_in_queue_mode(Flags { imds, legacy, .. }: &Flags) -> Option<String> {
    let unused = those_set(&[
        ("enable-spot-interruption-draining", !imds.enable_spot_interruption_draining),
        ("enable-scheduled-event-draining", !imds.enable_scheduled_event_draining),
        ("enable-asg-lifecycle-draining", imds.enable_asg_lifecycle_draining),
        ("enable-rebalance-monitoring", imds.enable_rebalance_monitoring),
        ("enable-rebalance-draining", imds.enable_rebalance_draining),
        ("metadata-tries", imds.metadata_tries != 3),
        ("metadata-url", !["", METADATA_URL].contains(&imds.metadata_url.as_str())),
        ("uptime-from-file", given(legacy.uptime_from_file.as_ref()).is_some()),
    ])?;
    Some(format!(
        "these settings matter only in IMDS mode, and have no effect: {unused}. The queue's rules decide which events \
         are handled"
    ))
}

pub fn imds_settings(flags: &Flags, warnings: &mut Vec<String>) -> Result<ImdsSettings> {
    refuse_impossible(flags)?;
    let Flags { aws, imds, ownership, drain, stages, hooks, kubernetes, .. } = flags;
    let node = given(kubernetes.node_name.as_ref()).context("node-name is required in IMDS mode: set NODE_NAME")?;
    ensure!(is_object_name(&node), "node-name is `{node}`, and must be the name of a Node");
    ensure!(
        given(kubernetes.pod_name.as_ref()).is_some() || (drain.ignore_daemon_sets && !stages.stop_daemon_sets_last),
        "pod-name is required in IMDS mode with ignore-daemon-sets=false or stop-daemon-sets-last: set POD_NAME"
    );
    let url = imds.metadata_url.clone();
    ensure!(is_http(&url) && url.starts_with("http:"), "metadata-url is `{url}`, and must look like {METADATA_URL}");

    // NTH ignores these in this mode, so its users' manifests may have them.
    let unused = those_set(&[
        ("queue-url", given(aws.queue_url.as_ref()).is_some()),
        ("cluster-name", given(ownership.cluster_name.as_ref()).is_some()),
        ("delete-sqs-msg-if-node-not-found", ownership.delete_sqs_msg_if_node_not_found),
        ("complete-lifecycle-action-delay-seconds", hooks.complete_lifecycle_action_delay_seconds > 0),
    ]);
    warnings.extend(unused.map(|it| format!("these settings matter only in queue mode, and have no effect: {it}")));
    let items = [
        (MetadataItem::Spot, imds.enable_spot_interruption_draining),
        (MetadataItem::Rebalance, imds.enable_rebalance_monitoring || imds.enable_rebalance_draining),
        (MetadataItem::Maintenance, imds.enable_scheduled_event_draining),
        (MetadataItem::LifecycleState, imds.enable_asg_lifecycle_draining),
    ];
    let items: Vec<_> = items.into_iter().filter_map(|(item, is_on)| is_on.then_some(item)).collect();
    warnings.extend(items.is_empty().then(|| "every kind of event is switched off, so nothing is drained".to_owned()));
    // More would make a hung service look like a stuck loop to the liveness probe.
    Ok(ImdsSettings { url, tries: within("metadata-tries", imds.metadata_tries.min(10), 1..=10)?, node, items })
}

fn refuse_impossible(Flags { aws, drain, stages, hooks, policies, kubernetes, .. }: &Flags) -> Result<()> {
    let impossible = those_set(&[
        ("enable-policies", policies.enable_policies),
        ("wait-for-load-balancers", stages.wait_for_load_balancers),
        ("enable-out-of-service-taint", drain.enable_out_of_service_taint),
        ("delete-terminated-nodes", drain.delete_terminated_nodes),
        ("heartbeat-interval", hooks.heartbeat_interval != -1),
        ("heartbeat-until", hooks.heartbeat_until != -1),
        ("lifecycle-hook-names", hooks.lifecycle_hook_names.iter().any(|name| !name.is_empty())),
        ("warm-pool-hook-delay", !hooks.warm_pool_hook_delay.is_zero()),
        ("spot-poll-interval", !aws.spot_poll_interval.is_zero()),
        ("leader-election", kubernetes.leader_election),
    ]);
    let why = "cannot work in IMDS mode, which calls no AWS API and acts on one node: do without, or use queue mode";
    impossible.map_or(Ok(()), |names| bail!("{names} {why}"))
}

fn those_set(settings: &[(&str, bool)]) -> Option<String> {
    let names: Vec<_> = settings.iter().filter_map(|&(name, is_set)| is_set.then_some(name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}
