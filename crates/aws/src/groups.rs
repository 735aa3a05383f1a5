//! Auto Scaling groups and their lifecycle hooks.

use std::time::Duration;

use aws_sdk_autoscaling::types::Filter;
use vacate_core::{CallResult, Hook, InstanceId, case::HookTimeouts};

use crate::{Aws, GroupMember, error::is_finished_action, instances::CLUSTER_TAG, session::TIMEOUT};

/// One of a group's lifecycle hooks.
#[derive(Clone, Debug)]
pub struct GroupHook {
    /// Its name.
    pub name: String,
    /// It holds instances that launch, and not those that terminate.
    pub on_launch: bool,
    /// How long it waits.
    pub timeouts: HookTimeouts,
}

impl Aws {
    /// Lets the group go on. Returns whether it was still waiting.
    ///
    /// The instance is always named, so that no token can reach another instance's action.
    pub async fn complete_hook(&self, instance: &InstanceId, hook: &Hook, token: Option<String>) -> CallResult<bool> {
        let output = self.call("autoscaling:CompleteLifecycleAction", TIMEOUT, |clients| {
            (clients.autoscaling.complete_lifecycle_action())
                .auto_scaling_group_name(&hook.group)
                .lifecycle_hook_name(&hook.name)
                .instance_id(instance.as_str())
                .set_lifecycle_action_token(token)
                // ABANDON would skip the hooks of others, or terminate a launching instance.
                .lifecycle_action_result("CONTINUE")
                .send()
        });
        was_waiting(output.await)
    }

    /// Restarts a hook's timeout. Returns whether the group was still waiting.
    pub async fn heartbeat(&self, instance: &InstanceId, hook: &Hook, token: Option<String>) -> CallResult<bool> {
        let output = self.call("autoscaling:RecordLifecycleActionHeartbeat", TIMEOUT, |clients| {
            (clients.autoscaling.record_lifecycle_action_heartbeat())
                .auto_scaling_group_name(&hook.group)
                .lifecycle_hook_name(&hook.name)
                .instance_id(instance.as_str())
                .set_lifecycle_action_token(token)
                .send()
        });
        was_waiting(output.await)
    }

    /// A group's terminate hooks, by name.
    pub async fn terminate_hooks(&self, group: &str) -> CallResult<Vec<(String, HookTimeouts)>> {
        let hooks = self.hooks(group).await?.into_iter().filter(|hook| !hook.on_launch);
        Ok(hooks.map(|hook| (hook.name, hook.timeouts)).collect())
    }

    /// All of a group's hooks.
    pub async fn hooks(&self, group: &str) -> CallResult<Vec<GroupHook>> {
        let output = self.call("autoscaling:DescribeLifecycleHooks", TIMEOUT, |clients| {
            clients.autoscaling.describe_lifecycle_hooks().auto_scaling_group_name(group).send()
        });
        let seconds = |value: Option<i32>| Some(Duration::from_secs(value?.try_into().ok()?));
        let hooks = output.await?.lifecycle_hooks.into_iter().flatten();
        let hooks = hooks.filter_map(|hook| {
            let timeouts =
                HookTimeouts { heartbeat: seconds(hook.heartbeat_timeout)?, global: seconds(hook.global_timeout)? };
            let on_launch = hook.lifecycle_transition() != Some("autoscaling:EC2_INSTANCE_TERMINATING");
            Some(GroupHook { name: hook.lifecycle_hook_name?, on_launch, timeouts })
        });
        Ok(hooks.collect())
    }

    /// Whether a group carries this cluster's tag.
    pub async fn group_is_tagged_for(&self, group: &str, cluster_name: &str) -> CallResult<bool> {
        let key = format!("{CLUSTER_TAG}{cluster_name}");
        let output = self.call("autoscaling:DescribeTags", TIMEOUT, |clients| {
            (clients.autoscaling.describe_tags())
                .filters(Filter::builder().name("auto-scaling-group").values(group).build())
                .filters(Filter::builder().name("key").values(&key).build())
                .send()
        });
        Ok(output.await?.tags().iter().any(|tag| tag.resource_id() == Some(group) && tag.key() == Some(&key)))
    }

    /// Those of the instances that are in a group.
    pub async fn group_members(&self, ids: &[InstanceId]) -> CallResult<Vec<GroupMember>> {
        let mut members = Vec::new();
        for ids in ids.chunks(50) {
            let mut token = None;
            loop {
                let page = self.call("autoscaling:DescribeAutoScalingInstances", TIMEOUT, |clients| {
                    let ids = ids.iter().map(InstanceId::to_string).collect();
                    let request = clients.autoscaling.describe_auto_scaling_instances().set_instance_ids(Some(ids));
                    request.set_next_token(token).send()
                });
                let page = page.await?;
                members.extend(page.auto_scaling_instances.into_iter().flatten().filter_map(|member| {
                    let instance = InstanceId::parse(member.instance_id()?)?;
                    Some(GroupMember {
                        instance,
                        group: member.auto_scaling_group_name?,
                        state: member.lifecycle_state?,
                    })
                }));
                token = page.next_token.filter(|token| !token.is_empty());
                if token.is_none() {
                    break;
                }
            }
        }
        Ok(members)
    }
}

fn was_waiting<T>(answer: CallResult<T>) -> CallResult<bool> {
    match answer {
        Ok(_) => Ok(true),
        Err(failure) if is_finished_action(&failure) => Ok(false),
        Err(failure) => Err(failure),
    }
}
