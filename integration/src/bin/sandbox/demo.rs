//! The demo's order, and three of its scenes: a spot warning, a scale-in and the move of a single replica. Each is
//! checked as it is shown.

use anyhow::{Result, ensure};
use vacate_sandbox::{Budget, Sandbox, Worker, messages};

use crate::{
    fleet, messy, outage,
    stage::{APP, REPLICAS, STARTS_IN, STOPS_IN, Stage},
};

/// The app with one replica.
const SINGLE: &str = "login";

pub async fn run() -> Result<()> {
    println!("The demo has seven scenes, and takes about two minutes. Ctrl-C ends it.\n");
    outage::run().await?;
    let mut stage = Stage::set().await?;
    let Stage { sandbox, workers, .. } = &stage;
    let (spot, surplus, replicas) = (&workers[0], &workers[1], usize::try_from(REPLICAS)?);

    println!("2. EC2 takes back the spot instance under {}, with two minutes' warning.\n", spot.name);
    stage.narrate(lose(sandbox, spot, (APP, replicas), || warn(sandbox, spot))).await?;

    println!("\n3. The group scales in. A lifecycle hook holds {} until vacate lets it go.\n", surplus.name);
    stage.narrate(lose(sandbox, surplus, (APP, replicas), || drop(sandbox.aws.scale_in(&surplus.instance)))).await?;

    let [home, spare] = add_single_replica(sandbox).await?;
    println!(
        "\n4. A spot warning for {}, which runs the only pod of {SINGLE}. Its budget allows no eviction,",
        home.name
    );
    println!("   but its Deployment has vacate.dev/surge: \"true\", so vacate starts the replacement first.\n");
    stage.narrate(lose(sandbox, &home, (SINGLE, 1), || warn(sandbox, &home))).await?;

    let fewest = sandbox.journal.fewest_ready(APP, replicas);
    ensure!(fewest >= replicas - 1, "the budget was broken: only {fewest} pods were Ready\n{}", sandbox.report());
    ensure!(sandbox.journal.fewest_ready(SINGLE, 1) == 1, "{SINGLE} was down\n{}", sandbox.report());
    println!("\nAll three nodes were empty before their notices were answered.");
    println!("{APP} never had fewer than {fewest} of its {REPLICAS} pods Ready, and {SINGLE} always had one.\n");
    stage.workers.extend([home, spare]);
    stage.print_nodes().await?;
    fleet::run(&mut stage).await?;
    messy::run(&mut stage).await
}

fn warn(sandbox: &Sandbox, worker: &Worker) {
    sandbox.aws.send(messages::spot(&worker.instance));
}

/// Returns the node that it runs on, and one that it can move to.
async fn add_single_replica(sandbox: &Sandbox) -> Result<[Worker; 2]> {
    let home = sandbox.add_node().name("node-d").label("pool", SINGLE).await?;
    (sandbox.add_deployment(SINGLE, 1).starts_in(STARTS_IN).stops_in(STOPS_IN))
        .annotation("vacate.dev/surge", "true")
        .spec(|spec| spec.node_selector = Some([("pool".to_owned(), SINGLE.to_owned())].into()))
        .await?;
    sandbox.add_budget(SINGLE, Budget::MinAvailable(1)).await?;
    Ok([home, sandbox.add_node().name("node-e").label("pool", SINGLE).await?])
}

/// Gives notice of a worker's end, and sees an app's pods through to the other nodes.
async fn lose(
    sandbox: &Sandbox,
    worker: &Worker,
    (app, replicas): (&str, usize),
    give_notice: impl FnOnce(),
) -> Result<()> {
    let pods = sandbox.pods_left(worker).await?;
    ensure!(!pods.is_empty(), "the scheduler put no pod on {}", worker.name);
    give_notice();
    sandbox.expect_vacated(worker).await?;
    let evicted = sandbox.journal.evicted();
    ensure!(pods.iter().all(|pod| evicted.contains(pod)), "a pod left without an eviction\n{}", sandbox.report());
    sandbox.eventually("the app is whole again", async || Ok(sandbox.journal.ready_now(app) == replicas)).await
}
