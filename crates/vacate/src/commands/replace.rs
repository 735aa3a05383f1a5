//! The command.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

#[derive(Args)]
pub struct Replace {}

impl Replace {
    pub async fn run(&self) -> Result<Exit> {
        bail!("not built yet")
    }
}
