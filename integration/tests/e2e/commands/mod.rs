//! The commands for the person on call.

mod check;
mod controller;
mod drain;
mod drill;
mod policies;
mod proxy;
mod restore;
mod status;

use serde_json::Value;
use vacate_sandbox::{ControllerBuilder, Output, Result, Sandbox};

/// A command with nothing but a kubeconfig to go by.
pub fn on_laptop<'a>(sandbox: &'a Sandbox, args: &[&str]) -> ControllerBuilder<'a> {
    sandbox.controller().args(args).without_env("QUEUE_URL").without_env("AWS_REGION")
}

/// The last line of JSON, from a command that ended with this code.
#[track_caller]
pub fn conclusion(output: &Output, code: i32) -> Result<Value> {
    assert_eq!(output.status.code(), Some(code), "{output:#?}");
    Ok(serde_json::from_str(output.stdout.lines().last().unwrap_or_default())?)
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}
