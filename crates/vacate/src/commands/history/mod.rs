//! The command.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

#[derive(Args)]
pub struct History {}

impl History {
    pub async fn run(&self) -> Result<Exit> {
        bail!("not built yet")
    }
}
