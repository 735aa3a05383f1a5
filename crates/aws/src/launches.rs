//! Launching instances in a group, and finding out why it cannot.

use std::time::Duration;

use aws_sdk_autoscaling::types::{InstanceCollection, RetryStrategy, ScalingActivityStatusCode};
use vacate_core::{CallResult, Failure, FailureKind, InstanceId, excerpt, policy::LaunchStatus};

use crate::{Aws, session::TIMEOUT};

/// The call returns only once EC2 has found capacity.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(20);
/// Terminations and moves to Standby are activities too.
const ACTIVITIES: i32 = 20;

impl Aws {
    /// Launches one instance, which raises the group's desired capacity. Only a refusal means that none was launched.
    pub async fn launch(&self, launch: &LaunchStatus) -> CallResult<InstanceId> {
        let output = self.call("autoscaling:LaunchInstances", LAUNCH_TIMEOUT, |clients| {
            (clients.autoscaling.launch_instances())
                .auto_scaling_group_name(&launch.request.group)
                .availability_zones(&launch.request.zone)
                .requested_capacity(1)
                .client_token(&launch.token)
                // Otherwise a failure would leave the group trying, beside the next one.
                .retry_strategy(RetryStrategy::None)
                .send()
        });
        let output = output.await?;
        let instance =
            output.instances().iter().flat_map(InstanceCollection::instance_ids).find_map(|id| InstanceId::parse(id));
        instance.ok_or_else(|| {
            let error = output.errors().first();
            let code = error.and_then(|error| error.error_code()).unwrap_or("nothing was launched");
            let message = error.and_then(|error| error.error_message()).unwrap_or("no details");
            Failure::new(FailureKind::Rejected, &format!("{code}: {message}"))
        })
    }

    /// What a group says of its latest launch, if that failed.
    pub async fn launch_failure(&self, group: &str) -> CallResult<Option<String>> {
        use ScalingActivityStatusCode::{Cancelled, Failed};
        let output = self.call("autoscaling:DescribeScalingActivities", TIMEOUT, |clients| {
            let request = clients.autoscaling.describe_scaling_activities();
            request.auto_scaling_group_name(group).max_records(ACTIVITIES).send()
        });
        let output = output.await?;
        let latest =
            output.activities().iter().find(|it| it.description().is_some_and(|it| it.starts_with("Launching")));
        let failed = latest.filter(|activity| matches!(activity.status_code(), Some(Failed | Cancelled)));
        Ok(failed.and_then(|activity| activity.status_message()).map(|message| excerpt(message, 300)))
    }
}
