//! The command.

use anyhow::{Result, bail};
use clap::Args;

use super::Exit;

#[derive(Args)]
pub struct Pause {}

impl Pause {
    pub async fn run(&self) -> Result<Exit> {
        bail!("not built yet")
    }
}

#[derive(Args)]
pub struct Resume {}

impl Resume {
    pub async fn run(&self) -> Result<Exit> {
        bail!("not built yet")
    }
}
