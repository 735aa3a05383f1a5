//! The calls for the launches in policies' ledgers.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    time::Duration,
};

use super::PlannerEffect;
use crate::{
    CallResult, InstanceId,
    effects::{Effects, Retry},
    policy::{LaunchStatus, Policy},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// By token, those that the last pass wanted.
#[derive(Default)]
pub(super) struct Launches(BTreeMap<String, (LaunchStatus, Retry)>);

impl Launches {
    pub fn want(&mut self, launches: Vec<LaunchStatus>) {
        let mut before = mem::take(&mut self.0);
        for launch in launches {
            let retry = before.remove(&launch.token).map(|(_, retry)| retry).unwrap_or_default();
            self.0.insert(launch.token.clone(), (launch, retry));
        }
    }

    /// Calls only for the entries that the cluster has `stored`, so that any later process finds the token.
    pub fn call(
        &mut self,
        stored: &[Policy],
        answers: &HashMap<String, CallResult<InstanceId>>,
        out: &mut Effects<PlannerEffect>,
    ) {
        for launch in stored.iter().flat_map(|policy| &policy.status.launches) {
            let wanted = self.0.get_mut(&launch.token).filter(|_| !answers.contains_key(&launch.token));
            if let Some((launch, retry)) = wanted
                && retry.start(out)
            {
                out.emit(PlannerEffect::Launch(Box::new(launch.clone())));
            }
        }
    }

    /// Returns the answer if it is final. After any other the instance may exist, so the call is repeated unchanged.
    pub fn answered(&mut self, token: &str, answer: CallResult<InstanceId>) -> Option<CallResult<InstanceId>> {
        self.0.entry(token.to_owned()).and_modify(|(_, retry)| _ = retry.failed_up_to(LONGEST_PAUSE));
        Some(answer).filter(|answer| answer.as_ref().err().is_none_or(crate::Failure::is_refusal))
    }
}
