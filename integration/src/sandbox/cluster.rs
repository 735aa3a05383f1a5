//! The controller's view of the cluster, for tests of a part of it that run in their own process.

use std::sync::Arc;

use anyhow::Result;
use vacate_cluster::Cluster;

use super::Sandbox;

impl Sandbox {
    /// A connection like the controller's: through the proxy, and with its role.
    pub async fn cluster(&self) -> Result<Cluster> {
        let mut config = self.plane.api_server.config(&self.controller_token).await?;
        config.cluster_url = format!("https://127.0.0.1:{}", self.proxy.port).parse()?;
        Ok(Cluster::new(config, None, Arc::new(|_, _| {}))?)
    }
}
