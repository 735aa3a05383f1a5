//! Whether a scale-in waits for the drain, and long enough.

use futures::future::join_all;
use vacate_aws::Aws;
use vacate_core::{Config, case::HookTimeouts};

use super::finding::{Finding, Topic};
use crate::{
    commands::{
        output::{brief, some},
        retried,
    },
    settings::Settings,
};

pub const HOOKS: Topic = Topic("hooks");
const TIMEOUTS: Topic = Topic("hook-timeouts");
/// EKS drains a managed node group itself, through this hook.
const EKS_HOOK: &str = "Terminate-LC-Hook";

pub async fn check(aws: &Aws, settings: &Settings, groups: &[&str]) -> Vec<Finding> {
    if groups.is_empty() {
        return vec![HOOKS.ok("no managed instance is in an Auto Scaling group")];
    }
    let answers = join_all(groups.iter().map(|group| retried(|| aws.terminate_hooks(group)))).await;
    let (mut findings, mut bare, mut names) = (Vec::new(), Vec::new(), Vec::new());
    let mut unheard = Vec::new();
    let drains =
        |name: &String| settings.hook_names.is_empty() || settings.hook_names.contains(name) || name == EKS_HOOK;
    for (group, hooks) in groups.iter().zip(&answers).filter_map(|(group, answer)| Some((group, answer.as_ref().ok()?)))
    {
        if hooks.is_empty() {
            bare.push(group);
        } else if !hooks.iter().any(|(name, _)| drains(name)) {
            unheard.push(group);
        }
        for (name, timeouts) in hooks {
            findings.extend(timeout(&format!("{name} of {group}"), timeouts, &settings.case));
            names.push(name);
        }
    }
    if !bare.is_empty() {
        findings.push(HOOKS.fail(
            format!("there is no terminate hook on {}, so a scale-in does not wait for the drain", some(&bare)),
            "Add a lifecycle hook for autoscaling:EC2_INSTANCE_TERMINATING.",
        ));
    }
    if !unheard.is_empty() {
        findings.push(HOOKS.warn(
            format!(
                "no hook on {} is in lifecycle-hook-names, so a scale-in may not wait for the drain",
                some(&unheard)
            ),
            "Add a hook for vacate, or name the one that is meant for it.",
        ));
    }
    if let Some(failure) = answers.iter().find_map(|answer| answer.as_ref().err()) {
        findings.push(HOOKS.unverified("autoscaling:DescribeLifecycleHooks", failure));
        return findings;
    }
    if bare.is_empty() && unheard.is_empty() {
        findings.insert(0, HOOKS.ok(format!("every group has a terminate hook: {}", some(groups))));
    }
    let absent: Vec<_> = settings.hook_names.iter().filter(|name| !names.contains(name)).collect();
    if !absent.is_empty() {
        let detail = format!("no group has a terminate hook named {}", some(&absent));
        findings.push(HOOKS.warn(detail, "Correct lifecycle-hook-names."));
    }
    findings
}

fn timeout(hook: &str, timeouts: &HookTimeouts, config: &Config) -> Option<Finding> {
    let lasts = match config.heartbeats {
        Some(heartbeats) if heartbeats.interval >= timeouts.heartbeat => {
            let (timeout, interval) = (brief(timeouts.heartbeat), brief(heartbeats.interval));
            return Some(TIMEOUTS.warn(
                format!("{hook} times out after {timeout}, so a heartbeat-interval of {interval} cannot be kept to"),
                "Lower heartbeat-interval, or raise the hook's HeartbeatTimeout.",
            ));
        }
        Some(heartbeats) => (heartbeats.until + timeouts.heartbeat).min(timeouts.global),
        None => timeouts.heartbeat,
    };
    let needed = config.overdue_after.unwrap_or_default() + config.completion_delay;
    (lasts < needed).then(|| {
        TIMEOUTS.warn(
            format!("{hook} expires after {}, and a drain is allowed {}", brief(lasts), brief(needed)),
            "Raise the hook's HeartbeatTimeout, or extend it with heartbeat-interval and heartbeat-until.",
        )
    })
}
