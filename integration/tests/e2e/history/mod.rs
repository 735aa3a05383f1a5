//! Reports of past drains.

mod drains;
mod retirements;
mod storage;

use std::cell::RefCell;

use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox, Worker};

async fn start() -> Result<Sandbox> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_history().await?;
    Ok(sandbox)
}

/// Waits until the last report of a node is as wanted.
pub async fn wait_report(sandbox: &Sandbox, node: &Worker, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    let last = RefCell::new(Value::Null);
    let is_there = async || {
        let report = sandbox.reports().await?.into_iter().rfind(|it| it["instance"] == node.instance);
        last.replace(report.unwrap_or_default());
        anyhow::ensure!(is_wanted(&last.borrow()), "it is {}", last.borrow());
        Ok(true)
    };
    sandbox.eventually(&format!("the report of {} is as wanted", node.name), is_there).await?;
    Ok(last.take())
}

async fn wait_result(sandbox: &Sandbox, node: &Worker, result: &str) -> Result<Value> {
    wait_report(sandbox, node, |report| report["result"] == result).await
}

/// Each pod's result, by its name.
fn results(report: &Value) -> Value {
    let pods = report["pods"].as_array().into_iter().flatten();
    pods.map(|pod| (pod["name"].as_str().unwrap_or_default(), json!(pod["result"]))).collect()
}
