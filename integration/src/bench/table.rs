//! The results, as a Markdown table whose rows are printed as they are measured.

use std::{fmt, time::Duration};

/// How much a figure may grow and still count as flat. Allocators do not repeat themselves exactly.
const FLAT: f64 = 1.1;

#[derive(Clone, Copy)]
pub enum Figure {
    Millis(Duration),
    Seconds(Duration),
    Bytes(u64),
    Count(usize),
    Ratio(f64),
    PerSecond(f64),
    PerMinute(f64),
    /// Of one core.
    Share(f64),
}

impl Figure {
    pub const fn mebibytes(mebibytes: u64) -> Self {
        Self::Bytes(mebibytes << 20)
    }

    #[expect(clippy::cast_precision_loss, reason = "all are far below 2^52")]
    pub fn value(self) -> f64 {
        match self {
            Self::Millis(time) => time.as_secs_f64() * 1000.0,
            Self::Seconds(time) => time.as_secs_f64(),
            Self::Bytes(bytes) => bytes as f64 / f64::from(1 << 20),
            Self::Count(count) => count as f64,
            Self::Ratio(value) | Self::PerSecond(value) | Self::PerMinute(value) => value,
            Self::Share(share) => share * 100.0,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (decimals, unit) = match self {
            Self::Millis(_) => (0, " ms"),
            Self::Seconds(_) => (1, " s"),
            Self::Bytes(_) => (1, " MiB"),
            Self::Count(_) => (0, ""),
            Self::Ratio(_) => (2, " × floor"),
            Self::PerSecond(_) => (1, "/s"),
            Self::PerMinute(_) => (0, "/min"),
            Self::Share(_) => (3, "%"),
        };
        write!(f, "{:.decimals$}{unit}", self.value())
    }
}

pub struct Table {
    widths: [usize; 4],
}

impl Table {
    pub fn start() -> Self {
        let table = Self { widths: [62, 34, 15, 6] };
        table.row(["Measure", "Measured", "Target", "Result"]);
        println!("|{}|", table.widths.map(|width| "-".repeat(width + 2)).join("|"));
        table
    }

    /// A figure that has no target.
    pub fn note(&self, measure: &str, measured: impl fmt::Display) {
        self.row([measure, &measured.to_string(), "", ""]);
    }

    pub fn at_most(&self, measure: &str, measured: Figure, target: Figure) {
        self.judge(measure, &measured.to_string(), &format!("≤ {target}"), measured.value() <= target.value());
    }

    /// The time until something that may not have happened.
    pub fn within(&self, measure: &str, time: Option<Duration>, target: Duration) {
        match time {
            Some(time) => self.at_most(measure, Figure::Millis(time), Figure::Millis(target)),
            None => self.judge(measure, "never", &format!("≤ {}", Figure::Millis(target)), false),
        }
    }

    pub fn against_floor(&self, measure: &str, time: Duration, floor: Duration, target: f64) {
        let ratio = time.div_duration_f64(floor);
        let measured = format!("{} ({} / {})", Figure::Ratio(ratio), Figure::Seconds(time), Figure::Seconds(floor));
        self.judge(measure, &measured, &format!("≤ {}", Figure::Ratio(target)), ratio <= target);
    }

    pub fn flat(&self, measure: &str, before: Figure, after: Figure) {
        self.judge(measure, &format!("{before} → {after}"), "flat", after.value() <= before.value() * FLAT);
    }

    /// A cost, before and after the work has grown tenfold.
    pub fn linear(&self, measure: &str, before: Figure, after: Figure) {
        self.judge(measure, &format!("{before} → {after}"), "≤ 10 times", after.value() <= before.value() * 10.0);
    }

    pub fn unfinished(&self, measure: &str, error: &anyhow::Error) {
        self.judge(measure, error.to_string().lines().next().unwrap_or_default(), "", false);
    }

    fn judge(&self, measure: &str, measured: &str, target: &str, met: bool) {
        self.row([measure, measured, target, if met { "met" } else { "missed" }]);
    }

    fn row(&self, cells: [&str; 4]) {
        let cells: Vec<_> = cells.iter().zip(self.widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}
