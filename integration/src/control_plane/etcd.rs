//! etcd, and the way back to an empty cluster.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    process::{Process, Scope, free_port},
    tools, uuid,
    wait::{self, HTTP},
};

pub(crate) struct Etcd {
    pub url: String,
    pub process: Process,
}

impl Etcd {
    pub async fn start(scope: &Scope) -> Result<Self> {
        let name = uuid();
        let url = format!("http://127.0.0.1:{}", free_port()?);
        let peer = format!("http://127.0.0.1:{}", free_port()?);
        let mut command = scope.command(&tools::find("etcd")?);
        command.arg("--data-dir").arg(scope.folder().join(&name)).args([
            format!("--name={name}"),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster={name}={peer}"),
        ]);
        // A lone member still waits for an election before it serves.
        command.args(["--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100"]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let etcd = Self { url, process: scope.spawn(&mut command)? };
        // The name tells our member from one that won the port.
        let ours = || async { Ok(etcd.call("cluster/member/list", json!({})).await?["members"][0]["name"] == name) };
        wait::until_serving("etcd serves", wait::START_PATIENCE, &etcd.process, ours).await?;
        Ok(etcd)
    }

    pub async fn revision(&self) -> Result<u64> {
        let reply = self.call("maintenance/status", json!({})).await?;
        Ok(reply["header"]["revision"].as_str().context("etcd gave no revision")?.parse()?)
    }

    /// Stores an object under a key such as `pods/default/web`, past the API server's validation.
    pub async fn put(&self, key: &str, object: &Value) -> Result<()> {
        let [key, value] = [format!("/registry/{key}"), object.to_string()].map(|it| BASE64_STANDARD.encode(it));
        self.call("kv/put", json!({"key": key, "value": value})).await.map(drop)
    }

    /// Removes every object created after `revision`, whatever its kind, finalizers or grace period. The API server
    /// and its watchers see ordinary deletions.
    pub async fn remove_newer_than(&self, revision: u64) -> Result<()> {
        for _ in 0..100 {
            // Owners go first, or their controllers would replace what they own.
            let mut workloads = 0;
            for kind in ["deployments/", "statefulsets/", "daemonsets/", "replicasets/", "pods/"] {
                workloads += self.remove(kind, revision).await?;
            }
            if workloads == 0 {
                return self.remove("", revision).await.map(drop);
            }
            // A controller that was already replacing something shows in the next round.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        bail!("the last test's workloads keep coming back")
    }

    async fn remove(&self, kind: &str, revision: u64) -> Result<usize> {
        let range = json!({
            "key": BASE64_STANDARD.encode(format!("/registry/{kind}")),
            "range_end": BASE64_STANDARD.encode(format!("/registry/{kind}\x7f")),
            "min_create_revision": revision + 1,
            "keys_only": true,
        });
        let reply = self.call("kv/range", range).await?;
        let found = reply["kvs"].as_array().map(Vec::as_slice).unwrap_or_default();
        // Each needs a revision of its own: a watch that breaks within one resumes after it, and misses the rest.
        for chunk in found.chunks(8) {
            try_join_all(chunk.iter().map(|kv| self.call("kv/deleterange", json!({"key": kv["key"]})))).await?;
        }
        Ok(found.len())
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let response = HTTP.post(format!("{}/v3/{method}", self.url)).body(request.to_string()).send().await?;
        Ok(serde_json::from_slice(&response.error_for_status()?.bytes().await?)?)
    }
}
