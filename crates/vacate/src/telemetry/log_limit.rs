//! A bound on the lines that other people's messages can put in the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{Level, warn};

const LINES: usize = 200;
const PERIOD: Duration = Duration::from_secs(60);

/// The start of the current period, and the lines in it.
#[derive(Default)]
pub struct LogLimit(Mutex<Option<(Instant, usize)>>);

impl LogLimit {
    /// Whether one more line may be written. At the debug level all are.
    pub fn allows(&self) -> bool {
        let mut period = self.0.lock();
        period.take_if(|(start, _)| start.elapsed() >= PERIOD);
        let (_, lines) = period.get_or_insert((Instant::now(), 0));
        *lines += usize::from(!tracing::enabled!(Level::DEBUG));
        if *lines == LINES + 1 {
            warn!(parent: None, "Too many messages concern no Node. For up to a minute, only the metrics count them");
        }
        *lines <= LINES
    }
}
