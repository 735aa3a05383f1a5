//! The calls that retire a group's instances. Each first reads whether it is still needed.

use std::collections::{BTreeMap, VecDeque};

use vacate_core::{CallResult, Failure, FailureKind, InstanceId, Lifecycle};

use crate::{Aws, GroupMember, session::TIMEOUT};

/// The most instances that `EnterStandby` takes.
const STANDBY_BATCH: usize = 20;

impl Aws {
    /// Puts an instance in Standby, so that its group launches another. Returns whether this call did it.
    pub async fn enter_standby(&self, instance: &InstanceId, group: &str) -> CallResult<bool> {
        self.enter_standby_each(std::slice::from_ref(instance), group).await?.pop().unwrap_or(Ok(false))
    }

    /// The same for several instances, in as few calls as can be.
    pub async fn enter_standby_each(&self, wanted: &[InstanceId], group: &str) -> CallResult<Vec<CallResult<bool>>> {
        let members = self.group_members(wanted).await?;
        let (mut answers, mut in_service) = (BTreeMap::new(), Vec::new());
        for instance in wanted {
            match lifecycle(members.iter().find(|member| member.instance == *instance), Some(group)) {
                Ok((Lifecycle::InService, _)) => in_service.push(instance),
                other => drop(answers.insert(instance, other.map(|_| false))),
            }
        }
        let mut batches: VecDeque<_> = in_service.chunks(STANDBY_BATCH).collect();
        while let Some(instances) = batches.pop_front() {
            let output = self.call("autoscaling:EnterStandby", TIMEOUT, |clients| {
                let request = clients.autoscaling.enter_standby().auto_scaling_group_name(group);
                let ids = instances.iter().map(ToString::to_string).collect();
                request.set_instance_ids(Some(ids)).should_decrement_desired_capacity(false).send()
            });
            match output.await {
                // One instance that has changed its state since fails the call for all.
                Err(failure) if failure.kind == FailureKind::Rejected && instances.len() > 1 => {
                    batches.extend(instances.chunks(instances.len() / 2));
                }
                output => {
                    let answer = output.map(|_| true);
                    answers.extend(instances.iter().map(|instance| (*instance, answer.clone())));
                }
            }
        }
        Ok(wanted.iter().map(|instance| answers.get(instance).cloned().unwrap_or(Ok(false))).collect())
    }

    /// Terminates an instance of `group`, which then replaces it or shrinks. Returns whether this call did it.
    pub async fn terminate(&self, instance: &InstanceId, group: &str, shrink: bool) -> CallResult<bool> {
        // The call has no idempotency token, and an earlier one may have worked although its answer was lost.
        match self.lifecycle(instance, Some(group)).await?.0 {
            // One that is retained waits for a person.
            state if state.is_leaving() => return Ok(false),
            Lifecycle::EnteringStandby | Lifecycle::Busy => return Err(busy()),
            _ => {}
        }
        let output = self.call("autoscaling:TerminateInstanceInAutoScalingGroup", TIMEOUT, |clients| {
            let request = clients.autoscaling.terminate_instance_in_auto_scaling_group().instance_id(instance.as_str());
            request.should_decrement_desired_capacity(shrink).send()
        });
        output.await.map(|_| true)
    }

    /// Returns whether the instance stays, after taking it out of Standby if asked. That raises the desired capacity.
    pub async fn release(&self, instance: &InstanceId, from_standby: bool) -> CallResult<bool> {
        let (lifecycle, group) = self.lifecycle(instance, None).await?;
        if from_standby && lifecycle == Lifecycle::EnteringStandby {
            return Err(busy());
        }
        if from_standby && lifecycle == Lifecycle::Standby {
            let output = self.call("autoscaling:ExitStandby", TIMEOUT, |clients| {
                clients.autoscaling.exit_standby().auto_scaling_group_name(group).instance_ids(instance.as_str()).send()
            });
            output.await?;
        }
        Ok(!lifecycle.is_leaving())
    }

    async fn lifecycle(&self, instance: &InstanceId, expected: Option<&str>) -> CallResult<(Lifecycle, String)> {
        lifecycle(self.group_members(std::slice::from_ref(instance)).await?.last(), expected)
    }
}

/// An instance's state and group, by its entry. It must not have left the `expected` group for another.
fn lifecycle(member: Option<&GroupMember>, expected: Option<&str>) -> CallResult<(Lifecycle, String)> {
    match member {
        Some(member) if expected.is_some_and(|group| group != member.group) => {
            Err(Failure::new(FailureKind::Rejected, &format!("the instance has moved to group {}", member.group)))
        }
        Some(member) => Ok((Lifecycle::parse(&member.state), member.group.clone())),
        None => Ok((Lifecycle::Out, String::new())),
    }
}

fn busy() -> Failure {
    Failure::new(FailureKind::Busy, "its group is still changing its state")
}
