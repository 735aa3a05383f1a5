//! All that the commands print passes through here. Much of it was written by a kubelet, a pod's owner or a server,
//! and none of it may steer the terminal.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write as _},
    time::Duration,
};

use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args)]
pub struct Output {
    /// A table for people, or JSON for scripts
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// Whether a person is looking, so that what was printed can be drawn over.
    pub fn is_screen(&self) -> bool {
        !self.is_json() && io::stdout().is_terminal()
    }

    /// Draws over the screen's current line. Wrapping is off meanwhile, or a long line could not be taken back.
    pub fn overwrite(line: &str) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        write!(stdout, "\r\x1b[2K\x1b[?7l{}\x1b[?7h", printable(line))?;
        stdout.flush()
    }

    /// Prints `data` as one line of JSON, or else the `lines` that say the same.
    pub fn print(&self, data: &impl Serialize, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        if self.is_json() {
            return writeln!(stdout, "{}", printable(&serde_json::to_string(data)?));
        }
        lines.into_iter().try_for_each(|line| writeln!(stdout, "{}", printable(&line)))
    }
}

/// Writes control characters, and those that reorder text, as the escapes that mean the same in JSON.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, character| {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(shown, "\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
        shown
    })
}

/// Lines with their columns aligned.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// A duration in its two largest units, such as `1m45s` or `4d`.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    largest.map(|(count, unit)| format!("{count}{unit}")).reduce(|a, b| a + &b).unwrap_or_else(|| "0s".to_owned())
}

/// The first few names, and how many more there are.
pub fn some(names: &[impl AsRef<str>]) -> String {
    vacate_core::first_few(names, ", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_means_the_same_once_it_is_printable() {
        let text = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\né";
        let shown = printable(&serde_json::to_string(text).unwrap());
        assert_eq!(shown, r#""a\u001b[2J\u009b\u007f\u202e\né""#);
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }

    #[test]
    fn durations_keep_their_two_largest_units() {
        let shown = [0, 105, 3601, 3725, 345_600].map(|seconds| brief(Duration::from_secs(seconds)));
        assert_eq!(shown, ["0s", "1m45s", "1h", "1h2m", "4d"]);
    }
}
