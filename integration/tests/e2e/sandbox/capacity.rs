//! Launches, exhausted pools, interruptions, and what reacts to them.

use std::time::Duration;

use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use vacate_sandbox::{
    Event, Result, Sandbox,
    aws::{Fault, GROUP, Group, Image, Interruption, Launch, Pool},
};

use super::aws::post;

const A: &str = "us-east-1a";
const B: &str = "us-east-1b";
const MOMENT: Duration = Duration::from_millis(500);

async fn auto_scaling(sandbox: &Sandbox, action: &str, params: &str) -> Result<String> {
    let form = format!("Version=2011-01-01&Action={action}&AutoScalingGroupName={GROUP}&{params}");
    Ok(post(sandbox).body(form).send().await?.text().await?)
}

async fn launch(sandbox: &Sandbox, token: &str, zone: &str) -> Result<String> {
    let params = format!("RequestedCapacity=1&ClientToken={token}&AvailabilityZones.member.1={zone}");
    auto_scaling(sandbox, "LaunchInstances", &params).await
}

async fn enter_standby(sandbox: &Sandbox, ids: &[&str]) -> Result<String> {
    let ids: Vec<_> = ids.iter().zip(1..).map(|(id, n)| format!("InstanceIds.member.{n}={id}")).collect();
    auto_scaling(sandbox, "EnterStandby", &format!("ShouldDecrementDesiredCapacity=false&{}", ids.join("&"))).await
}

fn launches(sandbox: &Sandbox) -> usize {
    sandbox.journal.count(|event| matches!(event, Event::InstanceLaunched { .. }))
}

async fn wait_launches(sandbox: &Sandbox, count: usize) -> Result<()> {
    sandbox.eventually(&format!("{count} are launched"), async || Ok(launches(sandbox) == count)).await?;
    sandbox.consistently(MOMENT, "no more are launched", async || Ok(launches(sandbox) == count)).await
}

#[tokio::test]
async fn a_group_lists_failed_launches_and_retries_in_any_zone_with_capacity() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 0, |group| group.spot = true).await?;
    sandbox.aws.exhaust(Pool::spot());
    sandbox.aws.exhaust(Pool::spot().in_zone(A));
    sandbox.aws.set_desired(GROUP, 1);
    sandbox.wait_for("a launch fails", |event| matches!(event, Event::LaunchFailed { .. })).await?;
    let activities = auto_scaling(&sandbox, "DescribeScalingActivities", "").await?;
    assert!(activities.contains("Failed</StatusCode><StatusMessage>Could not launch Spot"), "{activities}");

    sandbox.aws.restore(&Pool::spot());
    wait_launches(&sandbox, 1).await?;
    let instance = &sandbox.aws.members(GROUP)[0];
    assert_eq!((instance.zone.as_str(), instance.spot), (B, true));
    assert!(auto_scaling(&sandbox, "DescribeScalingActivities", "MaxRecords=1").await?.contains(&instance.id));
    Ok(())
}

#[tokio::test]
async fn a_token_launches_once_until_it_expires() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 0, |_| {}).await?;
    sandbox.aws.fail_next("autoscaling:LaunchInstances", 1, Fault::LostReply);
    assert!(launch(&sandbox, "one", B).await?.contains("ServiceUnavailable"));
    assert!(launch(&sandbox, "one", B).await?.contains(&sandbox.aws.members(GROUP)[0].id));
    assert!(launch(&sandbox, "one", A).await?.contains("IdempotentParameterMismatch"));
    assert_eq!((launches(&sandbox), sandbox.aws.capacity(GROUP).desired), (1, 1));

    sandbox.aws.age_launch_tokens(Duration::from_hours(8));
    sandbox.aws.assume(|aws| aws.launch_keeps_desired = true);
    launch(&sandbox, "one", B).await?;
    wait_launches(&sandbox, 2).await?;
    assert_eq!((sandbox.workers(GROUP).len(), sandbox.aws.capacity(GROUP).desired), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_launch_that_fails_or_is_refused_changes_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.exhaust(Pool::of_group(GROUP));
    sandbox.add_group(GROUP, 0, |_| {}).await?;
    assert!(launch(&sandbox, "one", A).await?.contains("<ErrorCode>InsufficientInstanceCapacity"));
    sandbox.aws.restore(&Pool::of_group(GROUP));
    assert!(launch(&sandbox, "one", A).await?.contains("<ErrorCode>"), "a failure is replayed too");

    let edits: [fn(&mut Group); 5] = [
        |group| group.launch = Some(Launch::Configuration("old".to_owned())),
        |group| group.warm_pool = true,
        |group| (group.spot, group.on_demand_base) = (true, 1),
        |group| group.capacity.as_mut().unwrap().max = 0,
        |group| drop(group.zones.remove(0)),
    ];
    for edit in edits {
        sandbox.aws.edit_group(GROUP, |group| *group = Group::default());
        sandbox.add_group(GROUP, 0, edit).await?;
        assert!(launch(&sandbox, "two", A).await?.contains("ValidationError"));
    }
    assert_eq!((launches(&sandbox), sandbox.aws.capacity(GROUP).desired), (0, 0));
    Ok(())
}

#[tokio::test]
async fn an_interruption_ends_the_instance_and_its_group_notices_late() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let workers =
        sandbox.add_group(GROUP, 2, |group| (group.spot, group.notices_after) = (true, Duration::MAX)).await?;
    let id = &workers[0].instance;
    sandbox.aws.interrupt_as(id, Interruption::due_in(MOMENT).lost());
    assert_eq!(sandbox.aws.queue_len(), 0);
    sandbox.wait_for("it ends", |event| matches!(event, Event::InstanceTerminated { .. })).await?;
    wait_launches(&sandbox, 2).await?;
    sandbox.aws.edit_group(GROUP, |group| group.notices_after = MOMENT);
    wait_launches(&sandbox, 3).await?;

    sandbox.aws.remove_instance(id);
    let form = "Version=2016-11-15&Action=DescribeSpotInstanceRequests\
                &Filter.1.Name=status-code&Filter.1.Value.1=instance-terminated-no-capacity";
    let requests = post(&sandbox).body(form).send().await?.text().await?;
    assert!(requests.contains(id) && requests.contains("closed") && !requests.contains(&workers[1].instance));
    Ok(())
}

#[tokio::test]
async fn standby_takes_all_or_none_and_keeps_a_dead_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let workers = sandbox.add_group(GROUP, 2, |_| {}).await?;
    let (first, second) = (workers[0].instance.as_str(), workers[1].instance.as_str());
    let in_service = async || Ok(sandbox.aws.instance(second).lifecycle_state == "InService");
    sandbox.eventually("they are in service", in_service).await?;
    enter_standby(&sandbox, &[second]).await?;
    assert!(enter_standby(&sandbox, &[first, second]).await?.contains("not in InService"));
    sandbox.aws.reclaim(second);
    wait_launches(&sandbox, 3).await?;
    assert_eq!([first, second].map(|id| sandbox.aws.instance(id).lifecycle_state), ["InService", "Standby"]);

    sandbox.aws.assume(|aws| aws.dead_standby_vanishes = true);
    sandbox.eventually("it vanishes", async || Ok(!sandbox.workers(GROUP).contains(&workers[1]))).await
}

#[tokio::test]
async fn capacity_rebalancing_launches_once_and_then_fires_the_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let workers = sandbox.add_group(GROUP, 1, |group| (group.spot, group.capacity_rebalance) = (true, true)).await?;
    sandbox.aws.recommend_rebalance(&workers[0].instance);
    sandbox.aws.interrupt(&workers[0].instance);
    sandbox.wait_for("the hook starts", |event| matches!(event, Event::HookStarted { .. })).await?;
    wait_launches(&sandbox, 2).await
}

#[tokio::test]
async fn the_autoscaler_adds_to_the_size_that_it_last_saw() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group_of(GROUP, 1, Image { cpus: 2, ..Image::default() }, |_| {}).await?;
    let autoscaler = sandbox.start_autoscaler(GROUP, Duration::MAX);
    sandbox.aws.edit_group(GROUP, |group| group.launch_suspended = true);
    sandbox.aws.set_desired(GROUP, 5);
    sandbox.add_deployment("web", 2).cpus(2).no_wait().await?;
    sandbox.eventually("it overwrites the size", async || Ok(sandbox.aws.capacity(GROUP).desired == 2)).await?;

    sandbox.aws.edit_group(GROUP, |group| group.launch_suspended = false);
    sandbox.eventually("the pods run", async || Ok(sandbox.ready_replicas("web").await? == 2)).await?;
    assert_eq!(autoscaler.scale_ups(), 1);
    Ok(())
}

#[tokio::test]
async fn a_volume_ties_its_pod_to_a_zone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let image = Image { csi_after: Some(MOMENT), boots_in: Duration::from_mins(1), ..Image::default() };
    let workers = sandbox.add_group_of(GROUP, 3, image, |_| {}).await?;
    sandbox.add_stateful_set("db", B).await?;
    assert_eq!(sandbox.pods_left(&workers[1]).await?, ["db-0"]);
    let csi_nodes = Api::<CSINode>::all(sandbox.client.clone());
    sandbox.eventually("it has a CSINode", async || Ok(csi_nodes.get_opt(&workers[1].name).await?.is_some())).await
}
