//! A roll and a repair under a policy, checked as they are shown.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use vacate_sandbox::{Budget, Health, Sandbox, Worker, aws::Image};

use crate::stage::Stage;

/// The name of the group, of its launch template and policy, and of the app on it.
const NAME: &str = "shop";
const SIZE: usize = 2;
const BOOTS_IN: Duration = Duration::from_secs(1);

pub async fn run(stage: &mut Stage) -> Result<()> {
    let old = add_group(&stage.sandbox).await?;
    let sandbox = &stage.sandbox;

    println!("5. The group {NAME} gets a new launch template. Its policy replaces its {SIZE} nodes one at a time,");
    println!("   and drains each only when the replacement is Ready.\n");
    let roll = async {
        sandbox.aws.add_template_version(NAME, Image { boots_in: BOOTS_IN, ..Image::default() }.label("pool", NAME));
        replaced(sandbox, &old).await
    };
    stage.narrate(roll).await?;
    let fewest = sandbox.journal.fewest_ready(NAME, SIZE);
    ensure!(fewest >= SIZE - 1, "the budget was broken: only {fewest} pods were Ready\n{}", sandbox.report());

    let sick = sandbox.workers(NAME).swap_remove(0);
    println!("\n6. {} stops being Ready. When that outlasts the timeout, the policy has it replaced.\n", sick.name);
    let repair = async {
        sandbox.set_health(&sick, Health::NotReady).await?;
        replaced(sandbox, std::slice::from_ref(&sick)).await
    };
    stage.narrate(repair).await?;

    println!("\nThe group is whole again, on the new template, and no instance was terminated twice.\n");
    stage.workers = stage.sandbox.workers(NAME);
    stage.print_nodes().await
}

async fn add_group(sandbox: &Sandbox) -> Result<Vec<Worker>> {
    let workers = sandbox.add_group(NAME, SIZE, |_| {}).await?;
    for worker in &workers {
        sandbox.patch_node(worker, json!({"metadata": {"labels": {"pool": NAME}}})).await?;
    }
    let pool = [("pool".to_owned(), NAME.to_owned())];
    sandbox.add_deployment(NAME, SIZE.try_into()?).spec(|spec| spec.node_selector = Some(pool.into())).await?;
    sandbox.add_budget(NAME, Budget::MaxUnavailable(1)).await?;
    let spec = json!({
        "groups": {"names": [NAME]},
        "budgets": [{"nodes": 1}],
        "replacement": {"onDrift": true},
        "repair": {"conditions": [{"type": "Ready", "status": "False", "timeout": "2s"}]},
    });
    sandbox.apply_policy(NAME, spec).await?;
    Ok(workers)
}

/// Waits until these workers are gone, and both the group and its app are whole.
async fn replaced(sandbox: &Sandbox, old: &[Worker]) -> Result<()> {
    let done = async || {
        let status = sandbox.policy_status(NAME).await?;
        Ok(sandbox.workers(NAME).iter().all(|worker| !old.contains(worker))
            && (status["nodes"] == SIZE && status["disrupted"] == 0)
            && sandbox.journal.ready_now(NAME) == SIZE)
    };
    sandbox.within(Duration::from_mins(1), "the nodes are replaced", done).await?;
    let once = old.iter().all(|worker| sandbox.aws.terminate_calls(&worker.instance) == 1);
    ensure!(once, "an instance was not terminated exactly once\n{}", sandbox.report());
    Ok(())
}
