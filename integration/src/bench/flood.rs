//! A queue full of messages about other clusters' instances, and a spot warning behind them.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    rig::Rig,
    table::{Figure, Table},
};
use crate::{
    Sandbox, Worker,
    aws::{ACCESS_KEY_ID, Aws, Fault, Instance},
    messages,
};

/// As many as vacate ever has in flight.
const FLOOR_POLLS: usize = 12;
/// Long enough for messages that are left on the queue to come back twice.
const WATCHED_FOR: Duration = Duration::from_secs(45);

pub async fn run(rig: &Rig, table: &Table, size: usize) -> Result<()> {
    let aws = &rig.sandbox.aws;
    // They have the managed tag and no Node, so nothing shows whose they are and their messages stay.
    let stranger = |_| aws.add_instance(Instance { group: Some("another-cluster".to_owned()), ..Instance::default() });
    let strangers: Vec<_> = (0..size).map(stranger).collect();
    let workers = rig.add_stocked_nodes(2).await?;

    for (worker, throttled) in workers.iter().zip([false, true]) {
        let floor = floor(&rig.sandbox, send(&rig.sandbox, &strangers, worker)).await?;
        aws.expire_messages();
        let controller = rig.warm_up(&rig.controller()).await?;
        let (logged, end) = (controller.logs().len(), Instant::now() + WATCHED_FOR);
        if throttled {
            aws.inject("ec2", Fault::Throttle);
        }
        let sent = send(&rig.sandbox, &strangers, worker);
        let latency = rig.first_eviction(&controller, worker, sent).await?;
        sleep_until(end).await;

        let burden =
            if throttled { "the same while EC2 throttles".to_owned() } else { format!("{size} foreign messages") };
        table.at_most(
            &format!("Peak memory under {burden}"),
            Figure::Bytes(controller.peak_rss()?),
            Figure::mebibytes(100),
        );
        table.note("Log written in that flood", format!("{} KiB", (controller.logs().len() - logged).div_ceil(1024)));
        table.against_floor("Spot warning behind that flood to first eviction", latency, floor, 1.3);
        drop(controller);
        aws.expire_messages();
        rig.restore_aws();
    }
    Ok(())
}

/// Returns when the messages appeared. They all do at once, or a receiver would have a head start.
fn send(Sandbox { aws, journal, .. }: &Sandbox, strangers: &[String], worker: &Worker) -> Duration {
    let delay = Duration::from_secs(10);
    aws.edit_queue(|queue| queue.delay = delay);
    for id in strangers.iter().chain([&worker.instance]) {
        aws.send(messages::spot(id));
    }
    aws.edit_queue(|queue| queue.delay = Duration::ZERO);
    aws.age_messages(delay);
    journal.now()
}

/// The time for a bare client to receive every message, and do nothing with it.
async fn floor(Sandbox { aws, journal, .. }: &Sandbox, sent: Duration) -> Result<Duration> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    try_join_all((0..FLOOR_POLLS).map(|_| receive_all(&client, aws))).await?;
    Ok(journal.now().saturating_sub(sent))
}

async fn receive_all(client: &reqwest::Client, aws: &Aws) -> Result<()> {
    let body = json!({"QueueUrl": aws.queue_url(), "MaxNumberOfMessages": 10, "AttributeNames": ["SentTimestamp"]});
    loop {
        let request = (client.post(aws.endpoint()).body(body.to_string()))
            .header("x-amz-target", "AmazonSQS.ReceiveMessage")
            .header("authorization", format!("Credential={ACCESS_KEY_ID}/"));
        let reply: Value = serde_json::from_slice(&request.send().await?.error_for_status()?.bytes().await?)?;
        if reply["Messages"].is_null() {
            return Ok(());
        }
    }
}
