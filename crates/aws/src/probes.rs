//! Calls that the commands make. The controller only asks for the queue's backlog.

use std::{collections::HashMap, time::Duration};

use aws_sdk_sqs::types::QueueAttributeName;
use vacate_core::{CallResult, InstanceId};

use crate::{Aws, session::TIMEOUT};

/// How a queue is set up.
#[derive(Debug, Default)]
pub struct QueueAttributes {
    /// How long a new message stays hidden.
    pub delay: Duration,
    /// How long a message is kept.
    pub retention: Option<Duration>,
    /// The redrive policy, as JSON.
    pub redrive_policy: Option<String>,
    /// The KMS key that encrypts it.
    pub kms_key: Option<String>,
    /// Roughly how many messages wait to be received.
    pub waiting: u64,
}

impl Aws {
    /// Describes a queue.
    pub async fn queue_attributes(&self, url: &str) -> CallResult<QueueAttributes> {
        let output = self.call("sqs:GetQueueAttributes", TIMEOUT, |clients| {
            clients.sqs.get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::All).send()
        });
        let all: HashMap<_, _> = output.await?.attributes.unwrap_or_default();
        let text = |name| all.get(&name).filter(|value| !value.is_empty()).cloned();
        let number = |name| text(name)?.parse().ok();
        Ok(QueueAttributes {
            delay: number(QueueAttributeName::DelaySeconds).map(Duration::from_secs).unwrap_or_default(),
            retention: number(QueueAttributeName::MessageRetentionPeriod).map(Duration::from_secs),
            redrive_policy: text(QueueAttributeName::RedrivePolicy),
            kms_key: text(QueueAttributeName::KmsMasterKeyId),
            waiting: number(QueueAttributeName::ApproximateNumberOfMessages).unwrap_or_default(),
        })
    }

    /// Asks for more messages and a longer wait than SQS allows. It receives nothing, and how it fails tells whether
    /// the queue exists and may be read.
    pub async fn probe_receive(&self, url: &str) -> CallResult<()> {
        let output = self.call("sqs:ReceiveMessage", TIMEOUT, |clients| {
            let request = clients.sqs.receive_message().queue_url(url).visibility_timeout(0);
            request.max_number_of_messages(11).wait_time_seconds(21).send()
        });
        output.await.map(drop)
    }

    /// Asks about a target group in use. Without one, asks about one that does not exist, which can only show a denial.
    pub async fn probe_target_health(&self) -> CallResult<()> {
        let real = self.target_groups().await.ok().and_then(|groups| groups.into_iter().next());
        let output = self.call("elasticloadbalancing:DescribeTargetHealth", TIMEOUT, |clients| {
            let arn = real.as_ref().map_or("vacate-check", |group| &group.arn);
            clients.elb.describe_target_health().target_group_arn(arn).send()
        });
        output.await.map(drop)
    }

    /// Succeeds if EC2 says that launch templates may be described.
    pub async fn probe_launch_templates(&self) -> CallResult<()> {
        let output = self.call("ec2:DescribeLaunchTemplates", TIMEOUT, |clients| {
            clients.ec2.describe_launch_templates().dry_run(true).send()
        });
        dry_run(output.await)
    }

    /// The same for their versions.
    pub async fn probe_launch_template_versions(&self) -> CallResult<()> {
        let output = self.call("ec2:DescribeLaunchTemplateVersions", TIMEOUT, |clients| {
            clients.ec2.describe_launch_template_versions().versions("$Latest").dry_run(true).send()
        });
        dry_run(output.await)
    }

    /// The same for instances.
    pub async fn probe_instances(&self) -> CallResult<()> {
        let output = self
            .call("ec2:DescribeInstances", TIMEOUT, |clients| clients.ec2.describe_instances().dry_run(true).send());
        dry_run(output.await)
    }

    /// Asks for an instance that does not exist to enter Standby.
    pub async fn probe_enter_standby(&self, made_up: &InstanceId, group: &str) -> CallResult<()> {
        let output = self.call("autoscaling:EnterStandby", TIMEOUT, |clients| {
            let request = clients.autoscaling.enter_standby().auto_scaling_group_name(group);
            request.instance_ids(made_up.as_str()).should_decrement_desired_capacity(false).send()
        });
        output.await.map(drop)
    }

    /// Asks for an instance that does not exist to leave Standby.
    pub async fn probe_exit_standby(&self, made_up: &InstanceId, group: &str) -> CallResult<()> {
        let output = self.call("autoscaling:ExitStandby", TIMEOUT, |clients| {
            clients.autoscaling.exit_standby().auto_scaling_group_name(group).instance_ids(made_up.as_str()).send()
        });
        output.await.map(drop)
    }

    /// Puts a message on a queue.
    pub async fn send_message(&self, url: &str, body: &str) -> CallResult<()> {
        let output = self.call("sqs:SendMessage", TIMEOUT, |clients| {
            clients.sqs.send_message().queue_url(url).message_body(body).send()
        });
        output.await.map(drop)
    }
}

/// EC2 answers a dry run that is allowed with an error.
fn dry_run<T>(answer: CallResult<T>) -> CallResult<()> {
    answer
        .map(drop)
        .or_else(|failure| if failure.message.contains(": DryRunOperation: ") { Ok(()) } else { Err(failure) })
}
