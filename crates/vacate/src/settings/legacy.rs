//! NTH's settings that vacate accepts but has no use for.

use anyhow::{Result, ensure};

use super::Flags;

/// Refuses IMDS mode, and lists what the user should know about their old settings.
pub fn warnings(flags: &Flags) -> Result<Vec<String>> {
    let legacy = &flags.legacy;
    ensure!(
        legacy.enable_sqs_termination_draining,
        "enable-sqs-termination-draining is false, which asks for NTH's IMDS mode, with one pod on each node. \
             vacate has only queue mode: create a queue, set queue-url, and remove this setting"
    );

    let imds_only = [
        ("enable-spot-interruption-draining", !legacy.enable_spot_interruption_draining),
        ("enable-scheduled-event-draining", !legacy.enable_scheduled_event_draining),
        ("enable-asg-lifecycle-draining", legacy.enable_asg_lifecycle_draining),
        ("enable-rebalance-monitoring", legacy.enable_rebalance_monitoring),
        ("enable-rebalance-draining", legacy.enable_rebalance_draining),
        ("metadata-tries", legacy.metadata_tries != 3),
        ("metadata-url", legacy.metadata_url.as_ref().is_some_and(|url| url != "http://169.254.169.254")),
        ("uptime-from-file", legacy.uptime_from_file.as_ref().is_some_and(|path| !path.is_empty())),
    ];
    let changed: Vec<_> = imds_only.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect();
    let mut warnings = Vec::new();
    if !changed.is_empty() {
        warnings.push(format!(
            "these settings matter only in NTH's IMDS mode, and have no effect: {}. The queue's rules decide which \
                 events are handled",
            changed.join(", ")
        ));
    }
    Ok(warnings)
}
