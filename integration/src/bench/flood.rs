//! A queue full of messages about other clusters' instances, and a spot warning behind them.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::{
    rig::Rig,
    table::{Figure, Table},
};
use crate::{
    Sandbox,
    aws::{Fault, Instance},
    messages,
};

/// Long enough for messages that are left on the queue to come back twice.
const WATCHED_FOR: Duration = Duration::from_secs(45);

pub async fn run(rig: &Rig, table: &Table, size: usize) -> Result<()> {
    let Sandbox { aws, journal, .. } = &rig.sandbox;
    // They have the managed tag and no Node, so nothing shows whose they are and their messages stay.
    let stranger = |_| aws.add_instance(Instance { group: Some("another-cluster".to_owned()), ..Instance::default() });
    let strangers: Vec<_> = (0..size).map(stranger).collect();
    let workers = rig.add_stocked_nodes(2).await?;

    for (worker, throttled) in workers.iter().zip([false, true]) {
        let controller = rig.warm_up(&rig.controller()).await?;
        let (logged, end) = (controller.logs().len(), Instant::now() + WATCHED_FOR);
        if throttled {
            aws.inject("ec2", Fault::Throttle);
        }
        for id in &strangers {
            aws.send(messages::spot(id));
        }
        let sent = journal.now();
        aws.send(messages::spot(&worker.instance));
        let latency = rig.first_eviction(&controller, worker, sent).await?;
        sleep_until(end).await;

        let flood =
            if throttled { "the same while EC2 throttles".to_owned() } else { format!("{size} foreign messages") };
        table.at_most(
            &format!("Peak memory under {flood}"),
            Figure::Bytes(controller.peak_rss()?),
            Figure::mebibytes(100),
        );
        table.note("Log written in that flood", format!("{} KiB", (controller.logs().len() - logged).div_ceil(1024)));
        table.note("Spot warning behind that flood to first eviction", Figure::Seconds(latency));
        drop(controller);
        aws.expire_messages();
        rig.restore_aws();
    }
    Ok(())
}
