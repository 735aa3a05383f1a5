//! One call for many askers.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use vacate_core::{CallResult, Failure, FailureKind};

use crate::supervisor::Supervisor;

/// Gathers the questions that come while a call is in flight, and puts them all in the next. So a lone question waits
/// for nothing, a storm makes few calls, and every answer is from a call that began after its question.
#[derive(Clone)]
pub struct Batcher<Q, A>(mpsc::UnboundedSender<(Q, oneshot::Sender<CallResult<A>>)>);

/// How often calls may be made.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The most questions in one call.
    pub size: usize,
    /// After a call, the pause as a multiple of the time that it took. For calls that cost the server dearly.
    pub rest: u32,
}

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    /// `call` gives one answer for each question, in order.
    pub fn start<F>(
        supervisor: &Supervisor,
        name: &'static str,
        pace: Pace,
        call: impl Fn(Vec<Q>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = CallResult<Vec<A>>> + Send,
    {
        const LONGEST_REST: Duration = Duration::from_secs(5);
        let (sender, mut receiver) = mpsc::unbounded_channel::<(Q, oneshot::Sender<CallResult<A>>)>();
        supervisor.spawn(name, async move {
            while let Some(first) = receiver.recv().await {
                // Lets the other tasks that one batch of messages has woken get their questions in.
                tokio::task::yield_now().await;
                let more = std::iter::from_fn(|| receiver.try_recv().ok());
                let (questions, askers): (_, Vec<_>) = std::iter::once(first).chain(more).take(pace.size).unzip();
                let started = tokio::time::Instant::now();
                match call(questions).await {
                    Ok(answers) => {
                        askers.into_iter().zip(answers).for_each(|(asker, answer)| drop(asker.send(Ok(answer))));
                        if pace.rest > 0 {
                            tokio::time::sleep(LONGEST_REST.min(started.elapsed() * pace.rest)).await;
                        }
                    }
                    Err(failure) => askers.into_iter().for_each(|asker| drop(asker.send(Err(failure.clone())))),
                }
            }
        });
        Self(sender)
    }

    pub async fn ask(&self, question: Q) -> CallResult<A> {
        let (sender, receiver) = oneshot::channel();
        drop(self.0.send((question, sender)));
        receiver.await.unwrap_or_else(|_| Err(Failure::new(FailureKind::Unavailable, "the question went unanswered")))
    }
}
