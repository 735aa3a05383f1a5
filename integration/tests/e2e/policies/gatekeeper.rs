//! An endpoint for a policy's HTTP gates, with which a test holds a roll still.

use std::{collections::HashSet, sync::Arc};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::post,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use vacate_sandbox::Result;

pub const STAGES: [&str; 3] = ["beforeDrain", "afterDrain", "afterTermination"];
/// Part of every URL.
pub const SECRET: &str = "s3cr3t";

/// Refuses at each stage until that is opened.
pub struct Gatekeeper {
    url: String,
    state: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    open: HashSet<String>,
    questions: Vec<Value>,
}

impl Gatekeeper {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let gatekeeper = Self { url: format!("http://{}", listener.local_addr()?), state: Arc::default() };
        let app = Router::new().route("/{stage}", post(answer)).with_state(gatekeeper.state.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(gatekeeper)
    }

    /// A policy's `gates`, for these stages.
    pub fn gates(&self, stages: &[&str]) -> Value {
        stages.iter().map(|&stage| (stage, json!({"url": format!("{}/{stage}?key={SECRET}", self.url)}))).collect()
    }

    pub fn open(&self, stage: &str) {
        self.state.lock().open.insert(stage.to_owned());
    }

    /// The body of the last request at a stage; null if there was none.
    pub fn question(&self, stage: &str) -> Value {
        self.state.lock().questions.iter().rfind(|body| body["stage"] == stage).cloned().unwrap_or_default()
    }
}

async fn answer(State(ledger): State<Arc<Mutex<Ledger>>>, Path(stage): Path<String>, body: String) -> StatusCode {
    let mut ledger = ledger.lock();
    ledger.questions.extend(serde_json::from_str(&body).ok());
    if ledger.open.contains(&stage) { StatusCode::OK } else { StatusCode::CONFLICT }
}
