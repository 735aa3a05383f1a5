//! Pausing, windows, and replacing one node.

mod pause;
mod replace;
mod windows;

use serde_json::Value;
use vacate_sandbox::{ControllerBuilder, Result, Sandbox};

use crate::commands::{conclusion, on_laptop};

fn as_admin<'a>(sandbox: &'a Sandbox, args: &[&str]) -> ControllerBuilder<'a> {
    on_laptop(sandbox, args).env("KUBECONFIG", sandbox.kubeconfig())
}

/// What a command concludes, which must end with this code.
async fn run(sandbox: &Sandbox, args: &[&str], code: i32) -> Result<Value> {
    conclusion(&as_admin(sandbox, args).args(["-o", "json"]).run().await?, code)
}

fn message(conclusion: &Value) -> &str {
    conclusion["message"].as_str().unwrap_or_default()
}
