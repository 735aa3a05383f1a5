//! The calls for the launches in policies' ledgers.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    time::Duration,
};

use super::PlannerEffect;
use crate::{
    CallResult, Failure, FailureKind, InstanceId,
    effects::{Effects, Retry},
    policy::{LaunchStatus, Policy},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// By token, those that the last pass wanted.
#[derive(Default)]
pub(super) struct Launches(BTreeMap<String, Call>);

struct Call {
    launch: LaunchStatus,
    retry: Retry,
    /// An earlier call may have launched the instance.
    in_doubt: bool,
}

impl Launches {
    /// `stored` are the policies as the cluster has them.
    pub fn want(&mut self, launches: Vec<LaunchStatus>, stored: &[Policy]) {
        let mut before = mem::take(&mut self.0);
        for launch in launches {
            let (token, retry) = (launch.token.clone(), Retry::default());
            let in_doubt = tokens(stored).any(|it| *it == token);
            self.0.insert(token.clone(), before.remove(&token).unwrap_or(Call { launch, retry, in_doubt }));
        }
    }

    /// Calls only for the entries that the cluster has stored, so that any later process finds the token.
    pub fn call(
        &mut self,
        stored: &[Policy],
        answers: &HashMap<String, CallResult<InstanceId>>,
        out: &mut Effects<PlannerEffect>,
    ) {
        // After any answer but these the instance may exist, so the call is repeated unchanged.
        let is_final = |answer: &CallResult<_>| answer.as_ref().err().is_none_or(Failure::is_refusal);
        for token in tokens(stored).filter(|token| !answers.get(*token).is_some_and(is_final)) {
            if let Some(Call { launch, retry, .. }) = self.0.get_mut(token)
                && retry.start(out)
            {
                out.emit(PlannerEffect::Launch(Box::new(launch.clone())));
            }
        }
    }

    /// Returns the answer as the ledger is to take it.
    pub fn answered(&mut self, token: &str, mut answer: CallResult<InstanceId>) -> CallResult<InstanceId> {
        if let Some((call, failure)) = self.0.get_mut(token).zip(answer.as_mut().err()) {
            call.retry.failed_up_to(LONGEST_PAUSE);
            call.in_doubt |= failure.kind == FailureKind::Unavailable;
            // IAM answers before Auto Scaling gets to replay anything.
            if call.in_doubt && failure.kind == FailureKind::Denied {
                failure.kind = FailureKind::Unavailable;
            }
        }
        answer
    }
}

fn tokens(policies: &[Policy]) -> impl Iterator<Item = &String> {
    policies.iter().flat_map(|policy| &policy.status.launches).map(|launch| &launch.token)
}
