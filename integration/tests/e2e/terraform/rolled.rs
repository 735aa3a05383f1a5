//! A policy's calls to Auto Scaling, against an implementation other than the sandbox's own.

use anyhow::Context;
use serde_json::json;
use vacate_sandbox::{Result, Sandbox};

use super::moto::Moto;

#[tokio::test]
async fn a_roll_puts_an_instance_of_motos_in_standby_and_terminates_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let moto = Moto::start(&sandbox).await?;
    create_group(&moto).await?;
    let (old, _) = members(&moto).await?.pop().context("the group is empty")?;
    let node = sandbox.add_node().instance(|instance| instance.id.clone_from(&old)).await?;
    sandbox.add_pod("web", &node).await?;
    sandbox.install_policies().await?;
    let spec = json!({"groups": {"tags": {"team": "blue"}}, "replacement": {"onDrift": true}});
    sandbox.apply_policy("blue", spec).await?;
    let queue = moto.sqs("CreateQueue", json!({"QueueName": "notices"})).await?;
    let settings = [
        ("AWS_ENDPOINT", moto.endpoint.as_str()),
        ("QUEUE_URL", queue["QueueUrl"].as_str().context("no URL")?),
        ("MANAGED_TAG", "team"),
    ];
    let vacate = sandbox.policy_controller().envs(settings).start().await?;

    let roll = sandbox.controller().env("KUBECONFIG", sandbox.kubeconfig()).args(["roll", "blue", "--detach"]);
    let asked = roll.run().await?;
    assert!(asked.status.success(), "{asked:?}");

    let in_standby = async || Ok(members(&moto).await?.contains(&(old.clone(), "Standby".to_owned())));
    sandbox.eventually("the instance is in Standby", in_standby).await?;
    let (new, _) = members(&moto).await?.into_iter().find(|(id, _)| *id != old).context("no replacement")?;
    assert!(!sandbox.is_cordoned(&node).await?);
    sandbox.add_node().instance(|instance| instance.id.clone_from(&new)).await?;

    let replaced = async || Ok(members(&moto).await? == [(new.clone(), "InService".to_owned())]);
    sandbox.eventually("only the replacement is left", replaced).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    let rests = async || Ok(sandbox.policy_status("blue").await?["outdated"] == 0);
    sandbox.eventually("the replacement counts as up to date", rests).await?;
    let metrics = vacate.metrics().await?;
    let calls = |metric, action| metrics.count(metric, &[("action", action)]);
    assert!(calls("vacate_api_requests_total", "ec2:DescribeLaunchTemplates") > 0);
    assert_eq!(calls("vacate_api_errors_total", "ec2:DescribeLaunchTemplates"), 0);
    assert_eq!(calls("vacate_api_requests_total", "autoscaling:TerminateInstanceInAutoScalingGroup"), 1);
    Ok(())
}

async fn create_group(moto: &Moto) -> Result<()> {
    let template = [
        "LaunchTemplateName=workers",
        "LaunchTemplateData.ImageId=ami-0abc0000000000001",
        "LaunchTemplateData.InstanceType=m5.large",
    ];
    moto.query("ec2", "CreateLaunchTemplate", &template).await?;
    let group = [
        "AutoScalingGroupName=workers&AvailabilityZones.member.1=us-east-1a&MinSize=1&MaxSize=1",
        "LaunchTemplate.LaunchTemplateName=workers&LaunchTemplate.Version=$Latest",
        "Tags.member.1.Key=team&Tags.member.1.Value=blue&Tags.member.1.PropagateAtLaunch=true",
    ];
    moto.query("autoscaling", "CreateAutoScalingGroup", &group).await.map(drop)
}

/// Each instance of the group, with its state.
async fn members(moto: &Moto) -> Result<Vec<(String, String)>> {
    let xml = moto.query("autoscaling", "DescribeAutoScalingInstances", &[]).await?;
    let texts = |tag| xml.split(tag).skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.to_owned()));
    Ok(texts("<InstanceId>").zip(texts("<LifecycleState>")).collect())
}
