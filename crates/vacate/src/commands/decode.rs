//! `vacate decode`.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_core::{Decoded, Notice, decode};

/// Show what a queue message asks for; needs no cluster
///
/// Prints one JSON line for each notice, or one that says why there is nothing to do. Exits with 1 if a message is
/// malformed.
#[derive(Args)]
pub struct Decode {
    /// A message body, or the output of `aws sqs receive-message`; - for standard input
    file: PathBuf,
}

impl Decode {
    pub fn run(&self) -> Result<ExitCode> {
        let mut code = ExitCode::SUCCESS;
        let text = self.read()?;
        for (name, body) in bodies(&text)? {
            match decode(&body, Timestamp::now()) {
                Ok(decoded) => lines(decoded).iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?,
                Err(error) => {
                    writeln!(io::stderr(), "error: {name} is malformed: {error}")?;
                    code = ExitCode::FAILURE;
                }
            }
        }
        Ok(code)
    }

    fn read(&self) -> Result<String> {
        let mut bytes = Vec::new();
        if self.file.as_os_str() == "-" {
            io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
        } else {
            bytes = std::fs::read(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        }
        // PowerShell's `>` writes UTF-16.
        let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
        };
        let text = match bytes.as_slice() {
            [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
            [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, text @ ..] | text => String::from_utf8(text.to_vec()).ok(),
        };
        text.context("the input is not UTF-8 or UTF-16 text")
    }
}

/// The bodies in the input, each with a name for errors.
fn bodies(text: &str) -> Result<Vec<(String, String)>> {
    if text.trim().is_empty() {
        bail!("the input is empty, as is the output of `aws sqs receive-message` when no message is waiting");
    }
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let Some(messages) = json.get("Messages").and_then(Value::as_array) else {
        return Ok(vec![("the message".to_owned(), text.to_owned())]);
    };
    if messages.is_empty() {
        bail!("`Messages` is empty");
    }
    let body = |(at, message): (usize, &Value)| {
        let name = format!("message {}", message["MessageId"].as_str().unwrap_or(&(at + 1).to_string()));
        let body = message["Body"].as_str().with_context(|| format!("{name} has no `Body`"))?;
        Ok((name, body.to_owned()))
    };
    messages.iter().enumerate().map(body).collect()
}

fn lines(decoded: Decoded) -> Vec<Value> {
    let nothing = |why: String| vec![json!({"action": "none", "reason": why})];
    match decoded {
        Decoded::Irrelevant(why) => nothing(why),
        Decoded::Notices(notices) if notices.iter().all(|notice| notice.withdrawn) => {
            nothing("the scheduled change is over, and any drain for it is withdrawn".to_owned())
        }
        Decoded::Notices(notices) => notices.iter().filter(|notice| !notice.withdrawn).map(line).collect(),
    }
}

fn line(notice: &Notice) -> Value {
    json!({"kind": notice.event.cause.kind(), "instanceId": notice.instance, "deadline": notice.event.deadline})
}
