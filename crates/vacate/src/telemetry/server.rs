//! The HTTP server for metrics and probes. As in NTH, both ports serve every path.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde_json::json;
use tokio::net::TcpListener;

use super::{health::Health, metrics::Metrics};
use crate::{settings::Listeners, supervisor::Supervisor};

/// Binds the ports, and serves them in the background.
pub async fn start(
    listeners: &Listeners,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    supervisor: &Supervisor,
) -> Result<()> {
    let liveness_path = listeners.liveness_path.clone();
    let router = Router::new().fallback(async move |uri: Uri| match uri.path() {
        path if path == liveness_path => probe(health.live()),
        "/readyz" => probe(health.ready()),
        "/metrics" => {
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.encode())
                .into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let probes_port = listeners.probes_port.filter(|port| Some(*port) != listeners.metrics_port);
    for (setting, port) in [("prometheus-server-port", listeners.metrics_port), ("probes-server-port", probes_port)] {
        let Some(port) = port else { continue };
        // The first serves IPv4 too. The second is for kernels without IPv6.
        let addresses =
            listeners.address.map_or(vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()], |ip| vec![ip]);
        let addresses: Vec<_> = addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        let listener = TcpListener::bind(addresses.as_slice())
            .await
            .with_context(|| format!("cannot listen on {setting} {port}"))?;
        supervisor.spawn("server", axum::serve(listener, router.clone()).into_future());
    }
    Ok(())
}

fn probe(state: Result<(), &str>) -> Response {
    let (status, health) = state.map_or_else(|why| (StatusCode::SERVICE_UNAVAILABLE, why), |()| (StatusCode::OK, "OK"));
    (status, [(CONTENT_TYPE, "application/json")], json!({"health": health}).to_string()).into_response()
}
