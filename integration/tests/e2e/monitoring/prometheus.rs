//! A real Prometheus with the chart's rules.

use std::{
    fs::File,
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use vacate_sandbox::{HTTP, Sandbox, free_port};

use crate::helm::chart::{CHART, items, path};

/// Killed when dropped.
pub struct Prometheus {
    process: Child,
    port: u16,
}

impl Prometheus {
    /// Starts one that scrapes these ports as the job `vacate`, and waits for the first scrape.
    pub async fn start(sandbox: &Sandbox, ports: &[u16]) -> Result<Self> {
        let targets: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "rule_files": [path(CHART).join("monitoring/alerts.yaml")],
            "scrape_configs": [{
                "job_name": "vacate",
                "static_configs": [{"targets": targets}],
            }],
        });
        let (config, log) = (sandbox.write_file("config.json", config.to_string())?, sandbox.write_file("log", "")?);
        let port = free_port()?;
        let mut command = sandbox.command("prometheus")?;
        command.args([
            format!("--config.file={}", config.display()),
            format!("--storage.tsdb.path={}", config.with_extension("data").display()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ]);
        let process = command.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
        let prometheus = Self { process, port };
        let scraped = async || Ok(!prometheus.query("up == 1").await?.is_empty());
        let started = sandbox.within(Duration::from_mins(2), "Prometheus has scraped vacate", scraped).await;
        started.with_context(|| std::fs::read_to_string(log).unwrap_or_default())?;
        Ok(prometheus)
    }

    /// The `data` that an endpoint of its API answers with.
    pub async fn get(&self, endpoint: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let url =
            reqwest::Url::parse_with_params(&format!("http://127.0.0.1:{}/api/v1/{endpoint}", self.port), parameters)?;
        let mut answer: Value = serde_json::from_str(&HTTP.get(url).send().await?.text().await?)?;
        ensure!(answer["status"] == "success", "{parameters:?}: {}", answer["error"]);
        Ok(answer["data"].take())
    }

    /// The labels of each series for which an expression gives a number now.
    pub async fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let data = self.get("query", &[("query", expression)]).await?;
        Ok(items(&data["result"])
            .filter(|series| series["value"][1] != "NaN")
            .map(|series| series["metric"].clone())
            .collect())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
