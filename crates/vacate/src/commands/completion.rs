//! `vacate completion`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

use super::Exit;

/// Print a script that completes commands and flags in a shell
///
/// In ~/.bashrc or ~/.zshrc: `source <(vacate completion bash)`, or `zsh`. For fish: `vacate completion fish | source`.
#[derive(Args)]
pub struct Completion {
    /// The shell
    shell: Shell,
}

impl Completion {
    pub fn run(&self, mut definition: clap::Command) -> Result<Exit> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "vacate", &mut script);
        match io::stdout().write_all(&script) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(Exit::Fine),
        }
    }
}
