//! The command.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

#[derive(Args)]
pub struct Risks {}

impl Risks {
    pub async fn run(&self) -> Result<Exit> {
        bail!("not built yet")
    }
}
