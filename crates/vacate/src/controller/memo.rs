//! Answers that many cases need and that seldom change.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use vacate_core::{Answer, Failure};

const ANSWER_LIFE: Duration = Duration::from_secs(60);
const FAILURE_LIFE: Duration = Duration::from_secs(1);

type Pending<T> = Shared<BoxFuture<'static, Answer<T>>>;

/// Remembers answers by key for a minute. Those who ask while the call is in flight share it.
pub struct Memo<T>(Mutex<HashMap<String, (Instant, Pending<T>)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Memo<T> {
    pub fn get(&self, key: &str, call: impl Future<Output = Answer<T>> + Send + 'static) -> Pending<T> {
        let mut entries = self.0.lock();
        entries.retain(|_, (asked, answer)| {
            let passing = matches!(answer.peek(), Some(Err(failure)) if !failure.is_refusal());
            asked.elapsed() < if passing { FAILURE_LIFE } else { ANSWER_LIFE }
        });
        let (_, answer) = entries.entry(key.to_owned()).or_insert_with(|| {
            // Its own task, so that the call ends even if all who asked have left.
            let answer = tokio::spawn(call).map(|joined| joined.map_err(|error| Failure::unavailable(&error))?);
            (Instant::now(), answer.boxed().shared())
        });
        answer.clone()
    }
}
