//! What `vacate history` shows to people. Times are in UTC, as in AWS's events and the controller's log.

use jiff::Timestamp;
use vacate_core::{
    TimeExt,
    history::{DrainReport, Period, PodReport, PodResult},
};

use super::summary::Interruptions;
use crate::commands::output::{brief, table};

const PRESUMED: &str = "A presumed result is inferred from the last that a controller saw of the drain.";

/// Every drain on a line, and then what a person would otherwise have to look for in them.
pub fn overview(
    drains: &[DrainReport],
    interruptions: &[Interruptions<'_>],
    period: &str,
    now: Timestamp,
) -> Vec<String> {
    let header = ["STARTED (UTC)", "NODE", "REASON", "RESULT", "TOOK", "EVICTED", "STOPPED", "KILLED"];
    let mut lines = table(
        header,
        drains.iter().map(|it| {
            let [evicted, stopped, killed] = counts(it).map(|count| count.to_string());
            [time(it.started), it.node.clone(), reason(it), result(it), took(it, now), evicted, stopped, killed]
        }),
    );
    if !interruptions.is_empty() {
        let rows = interruptions.iter().map(|it| {
            [or_dash(it.instance_type), or_dash(it.zone), it.instances.to_string(), it.pods_killed.to_string()]
        });
        lines.push(String::new());
        lines.extend(table(["INSTANCE TYPE", "ZONE", "INTERRUPTIONS", "PODS KILLED"], rows));
    }
    let harmed = drains.iter().flat_map(|report| {
        let pods = report.pods.iter().filter(|pod| matches!(pod.result, PodResult::Killed | PodResult::Stopped));
        pods.map(|pod| [name(pod), pod.result.to_string(), report.node.clone(), why(pod)])
    });
    let harmed: Vec<_> = harmed.collect();
    if !harmed.is_empty() {
        lines.push(String::new());
        lines.extend(table(["POD", "RESULT", "NODE", "HELD BY"], harmed));
    }
    let total = |at: usize| drains.iter().map(|report| counts(report)[at]).sum::<usize>();
    lines.push(String::new());
    lines.extend(drains.iter().any(|report| report.presumed).then(|| PRESUMED.to_owned()));
    let omitted = drains.iter().map(|report| report.pods_omitted).fold(0, usize::saturating_add);
    lines.extend((omitted > 0).then(|| format!("Pods of large nodes that are neither listed nor counted: {omitted}")));
    lines.push(format!(
        "Drains{period}: {}. Pods evicted: {}, stopped at a deadline: {}, killed: {}. For one drain in full: vacate history NODE",
        drains.len(),
        total(0),
        total(1),
        total(2),
    ));
    lines
}

pub fn in_full(report: &DrainReport, now: Timestamp) -> Vec<String> {
    let DrainReport { instance, instance_type, zone, group, .. } = report;
    let others: Vec<_> = report.reasons.iter().filter(|it| **it != report.reason).map(String::as_str).collect();
    let others = if others.is_empty() { String::new() } else { format!("; also {}", others.join(", ")) };
    let deadline = report.deadline.map(|deadline| format!("; deadline {}", time(deadline))).unwrap_or_default();
    let [instance_type, zone, group] = [instance_type, zone, group].map(|fact| or_dash(fact.as_deref()));
    let length = |period: &Period| {
        let is_current = report.ended.is_none() && period.until == report.updated;
        if is_current { now } else { period.until }.elapsed_since(period.from)
    };
    let lasted = |period: &Period| {
        let lasted = length(period);
        if lasted.as_secs() < 10 { format!("{:.1}s", lasted.as_secs_f64()) } else { brief(lasted) }
    };
    let stages: Vec<_> = report.stages.iter().map(|stage| format!("{} {}", stage.name, lasted(stage))).collect();
    let facts = [
        ("Node", report.node.clone()),
        ("Instance", format!("{instance}; type {instance_type}; zone {zone}; group {group}")),
        ("Reason", reason(report) + &others),
        ("Started", format!("{} UTC{deadline}", time(report.started))),
        ("Result", format!("{} after {}", result(report), took(report, now))),
        ("Stages", stages.join(", ")),
    ];
    let waits = report.waits.iter().filter(|wait| length(wait).as_millis() >= 100);
    let waits = waits.map(|wait| ("Waited", format!("{} for {}", lasted(wait), wait.name)));
    let mut lines: Vec<_> = facts.into_iter().chain(waits).map(|(label, text)| format!("{label:10}{text}")).collect();
    if !report.pods.is_empty() {
        let mut pods: Vec<_> = report.pods.iter().collect();
        pods.sort_by_key(|pod| (pod.result != PodResult::Killed, pod.result == PodResult::Evicted));
        lines.push(String::new());
        lines.extend(table(
            ["POD", "RESULT", "HELD BY"],
            pods.iter().map(|pod| [name(pod), pod.result.to_string(), why(pod)]),
        ));
    }
    lines.extend((report.pods_omitted > 0).then(|| format!("Pods that are not listed: {}", report.pods_omitted)));
    lines.extend(report.presumed.then(|| PRESUMED.to_owned()));
    lines
}

fn counts(report: &DrainReport) -> [usize; 3] {
    [PodResult::Evicted, PodResult::Stopped, PodResult::Killed].map(|result| report.count(&result))
}

fn reason(report: &DrainReport) -> String {
    match report.policy.as_ref().zip(report.policy_reason.as_ref()).filter(|_| report.reason == "retirement") {
        Some((policy, why)) => format!("retirement ({why}, policy {policy})"),
        None => report.reason.clone(),
    }
}

fn result(report: &DrainReport) -> String {
    let remarks = [
        (report.presumed, " (presumed)"),
        (report.missed_deadline, ", deadline missed"),
        (report.hook_timed_out, ", hook timed out"),
    ];
    report.result.to_string() + &remarks.iter().filter(|(applies, _)| *applies).map(|(_, it)| *it).collect::<String>()
}

fn took(report: &DrainReport, now: Timestamp) -> String {
    brief(report.ended.unwrap_or(now).elapsed_since(report.started))
}

fn name(pod: &PodReport) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

fn why(pod: &PodReport) -> String {
    let stopping = pod.stopping_until.map(|end| format!("still stopping, with a grace period until {}", time(end)));
    let both: Vec<_> = pod.held_by.iter().cloned().chain(stopping).collect();
    if both.is_empty() { "-".to_owned() } else { both.join("; then ") }
}

fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn or_dash(text: Option<&str>) -> String {
    text.unwrap_or("-").to_owned()
}
