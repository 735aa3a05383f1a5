//! What keeping a history costs a storm.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::ListParams;
use tokio::time::sleep;

use super::{
    rig::{LIMIT, PODS_PER_NODE, Rig},
    table::{Figure, Table},
};
use crate::wait;

pub async fn run(table: &Table, nodes: usize) -> Result<()> {
    let (mut without, mut with) = (Vec::new(), Vec::new());
    // In this order, a machine that gets slower or faster favours neither.
    for is_on in [false, true, true, false] {
        let rig = Rig::start().await?;
        let workers = rig.add_stocked_nodes(nodes).await?;
        let controller =
            rig.warm_up(&rig.controller().env("HISTORY_RETENTION", if is_on { "7d" } else { "0" })).await?;
        let time = rig.drain(&controller, &workers, nodes * PODS_PER_NODE, LIMIT).await?;
        if is_on { &mut with } else { &mut without }.push(Figure::Seconds(time).to_string());
        if is_on && with.len() == 2 {
            table.note(
                "From such a storm's end until every report is written",
                Figure::Seconds(written(&rig, nodes).await?),
            );
            table.note("Peak memory by then", Figure::Bytes(controller.peak_rss()?));
        }
    }
    table.note(&format!("{nodes} nodes × {PODS_PER_NODE} pods, history off"), without.join(", "));
    table.note("The same, history on", with.join(", "));
    Ok(())
}

async fn written(rig: &Rig, nodes: usize) -> Result<Duration> {
    let start = Instant::now();
    // The warm-up has a report too.
    wait::until("every drain has its report", LIMIT, || async {
        sleep(Duration::from_secs(1)).await;
        let reports = rig.sandbox.drain_reports().list(&ListParams::default().match_any()).await?;
        Ok(reports.iter().filter(|it| it.data["report"]["result"] == "drained").count() > nodes)
    })
    .await?;
    Ok(start.elapsed())
}
