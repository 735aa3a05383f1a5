//! The small cluster that both subcommands show.

use std::time::Duration;

use anyhow::{Result, bail};
use vacate_sandbox::{Budget, Controller, Profile, Sandbox, Worker};

use crate::timeline;

pub const APP: &str = "web";
pub const REPLICAS: i32 = 6;
/// Pods are slow enough to watch.
pub const STARTS_IN: Duration = Duration::from_millis(1400);
pub const STOPS_IN: Duration = Duration::from_millis(700);

pub struct Stage {
    pub workers: Vec<Worker>,
    controller: Controller,
    pub sandbox: Sandbox,
}

impl Stage {
    pub async fn start_sandbox() -> Result<Sandbox> {
        println!("Starting etcd, the Kubernetes control plane and a stand-in for AWS. That takes about 10 seconds.");
        Sandbox::start_as(Profile::Standalone).await
    }

    /// On three nodes that nothing replaces.
    pub async fn set() -> Result<Self> {
        let sandbox = Self::start_sandbox().await?;
        let mut workers = Vec::new();
        for name in ["node-a", "node-b", "node-c"] {
            workers.push(sandbox.add_node().name(name).await?);
        }
        Self::set_on(sandbox, workers).await
    }

    pub async fn set_on(sandbox: Sandbox, workers: Vec<Worker>) -> Result<Self> {
        sandbox.add_deployment(APP, REPLICAS).starts_in(STARTS_IN).stops_in(STOPS_IN).await?;
        sandbox.add_budget(APP, Budget::MaxUnavailable(1)).await?;
        sandbox.install_policies().await?;
        let controller = sandbox.policy_controller().start().await?;

        println!(
            "\nvacate is running. The app {APP} has {REPLICAS} pods, and a budget lets one be missing at a time.\n"
        );
        let stage = Self { workers, controller, sandbox };
        stage.print_nodes().await?;
        Ok(stage)
    }

    pub async fn print_nodes(&self) -> Result<()> {
        for worker in &self.workers {
            let pods = self.sandbox.pods_left(worker).await?;
            let pods = if pods.is_empty() { "no pods".to_owned() } else { pods.join(" ") };
            println!("  {}  {}  {pods}", worker.name, worker.instance);
        }
        println!();
        Ok(())
    }

    pub fn metrics_url(&self) -> String {
        format!("http://127.0.0.1:{}/metrics", self.controller.metrics_port)
    }

    /// Prints the journal as it grows, until `story` ends or the controller does.
    pub async fn narrate(&self, story: impl Future<Output = Result<()>>) -> Result<()> {
        let mut story = std::pin::pin!(story);
        let watched = async {
            loop {
                if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(50), &mut story).await {
                    return outcome;
                }
                if let Some(status) = self.controller.exit_status() {
                    bail!("vacate ended with {status}\n{}", self.sandbox.report());
                }
            }
        };
        timeline::print(&self.sandbox.journal, |_| true, watched).await
    }
}
