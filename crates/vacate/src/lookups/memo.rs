//! Answers that many cases need.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use vacate_core::{CallResult, Failure};

const ANSWER_LIFE: Duration = Duration::from_secs(60);
const FAILURE_LIFE: Duration = Duration::from_secs(1);

type Pending<T> = Shared<BoxFuture<'static, CallResult<T>>>;

/// Remembers answers by key, for a minute unless told otherwise. Those who ask while the call is in flight share it.
pub struct Memo<T> {
    life: Duration,
    entries: Mutex<HashMap<String, (Instant, Pending<T>)>>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self::lasting(ANSWER_LIFE)
    }
}

impl<T> Memo<T> {
    pub fn lasting(life: Duration) -> Self {
        Self { life, entries: Mutex::default() }
    }
}

impl<T: Clone + Send + Sync + 'static> Memo<T> {
    pub fn get(&self, key: &str, call: impl Future<Output = CallResult<T>> + Send + 'static) -> Pending<T> {
        let mut entries = self.entries.lock();
        entries.retain(|_, (asked, answer)| {
            let life = match answer.peek() {
                None => ANSWER_LIFE,
                Some(Err(failure)) if !failure.is_refusal() => self.life.min(FAILURE_LIFE),
                Some(_) => self.life,
            };
            asked.elapsed() < life
        });
        let (_, answer) = entries.entry(key.to_owned()).or_insert_with(|| {
            // Its own task, so that the call ends even if all who asked have left.
            let answer = tokio::spawn(call).map(|joined| joined.map_err(|error| Failure::unavailable(&error))?);
            (Instant::now(), answer.boxed().shared())
        });
        answer.clone()
    }
}
