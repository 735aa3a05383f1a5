//! A call whose answer is only as good as the time at which it was made.

use jiff::Timestamp;

use super::protocol::{Effect, Effects};
use crate::effects::Retry;

#[derive(Debug, Default)]
pub(super) struct Question<T> {
    retry: Retry,
    asked: Timestamp,
    answer: Option<(Timestamp, T)>,
}

impl<T: Copy> Question<T> {
    /// The answer to a question asked no earlier than `since`. Without one, asks.
    pub fn since(&mut self, since: Timestamp, out: &mut Effects, ask: impl FnOnce() -> Effect) -> Option<T> {
        let answer = self.answer.filter(|(asked, _)| *asked >= since).map(|(_, answer)| answer);
        if answer.is_none() && out.due(since) && self.retry.start(out) {
            self.asked = out.now;
            out.emit(ask());
        }
        answer
    }

    pub fn answered(&mut self, answer: Option<T>) {
        if let Some(answer) = answer {
            self.retry.succeeded();
            self.answer = Some((self.asked, answer));
        } else {
            self.retry.failed();
        }
    }

    /// When it was last asked.
    pub fn asked(&self) -> Timestamp {
        self.asked
    }

    /// The last answer, and when that was asked for.
    pub fn answer(&self) -> Option<(Timestamp, T)> {
        self.answer
    }

    pub fn forget(&mut self) {
        self.answer = None;
    }

    pub fn is_failing(&self) -> bool {
        self.retry.failures() > 0
    }
}
