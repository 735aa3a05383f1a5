//! Keeps the binary from the real metadata service, which it asks by default in IMDS mode.

use std::{net::SocketAddr, process::Command};

use anyhow::{Result, ensure};

/// Refuses a command that may select IMDS mode, unless it has a metadata URL and each that it has is on loopback.
///
/// It does not copy the binary's parser: whatever is not plainly queue mode counts as IMDS mode.
pub(crate) fn ensure_metadata_is_local(command: &Command) -> Result<()> {
    let switches = values(command, "ENABLE_SQS_TERMINATION_DRAINING", "enable-sqs-termination-draining");
    if switches.iter().all(|value| value == "true") {
        return Ok(());
    }
    let urls = values(command, "INSTANCE_METADATA_URL", "metadata-url");
    ensure!(
        !urls.is_empty() && urls.iter().all(|url| is_loopback(url)),
        "IMDS mode needs a metadata URL on loopback, as from `ControllerBuilder::imds`, but has {urls:?}"
    );
    Ok(())
}

/// All that a command may be giving for a setting.
fn values(command: &Command, variable: &str, flag: &str) -> Vec<String> {
    let from_env = command.get_envs().filter(|(name, _)| *name == variable).filter_map(|(_, value)| value);
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    let from_args = args.iter().enumerate().filter_map(|(index, arg)| {
        let rest = arg.trim_start_matches('-').strip_prefix(flag)?;
        let next = args.get(index + 1).map_or("", AsRef::as_ref);
        Some(rest.strip_prefix('=').unwrap_or(next).to_owned())
    });
    from_env.map(|value| value.to_string_lossy().into_owned()).chain(from_args).collect()
}

fn is_loopback(url: &str) -> bool {
    let address = url.strip_prefix("http://").and_then(|rest| rest.trim_end_matches('/').parse::<SocketAddr>().ok());
    address.is_some_and(|address| address.ip().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command is only looked at.
    fn allows(line: &str) -> bool {
        let line = line.replace("SWITCH", "ENABLE_SQS_TERMINATION_DRAINING").replace("URL", "INSTANCE_METADATA_URL");
        let (env, args) = line.split_once("vacate").unwrap();
        let mut command = Command::new("never-started");
        command.envs(env.split_whitespace().filter_map(|it| it.split_once('='))).args(args.split_whitespace());
        ensure_metadata_is_local(&command).is_ok()
    }

    #[test]
    fn imds_mode_needs_every_metadata_url_on_loopback() {
        for line in [
            "vacate",
            "SWITCH=true vacate check",
            "SWITCH=false URL=http://127.0.0.1:1 vacate",
            "vacate --enable-sqs-termination-draining=false --metadata-url http://[::1]:1/",
        ] {
            assert!(allows(line), "{line}");
        }
        for line in [
            "SWITCH=false vacate",
            "SWITCH=0 URL= vacate",
            "SWITCH=true vacate check -enable-sqs-termination-draining=F",
            "SWITCH=false URL=http://127.0.0.1:1@metadata.invalid vacate",
            "SWITCH=false URL=http://192.0.2.1:80 vacate",
            "SWITCH=false URL=http://127.0.0.1:1 vacate --metadata-url=http://metadata.invalid",
        ] {
            assert!(!allows(line), "{line}");
        }
    }
}
