//! What a seed does, and when. Every fault in a schedule also ends in it.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::cast::{DELETED, DOOMED, Subject, UNCORDONED};
use crate::{Verdict, aws::Fault};

/// The milliseconds in which notices come and faults begin.
const SPAN: Range<u64> = 0..10_000;

const SCOPES: [&str; 9] = [
    "*",
    "sqs",
    "ec2",
    "autoscaling",
    "sqs:ReceiveMessage",
    "sqs:DeleteMessage",
    "sqs:ChangeMessageVisibility",
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeAutoScalingInstances",
];

const FAULTS: [Fault; 6] = [
    Fault::Latency(Duration::from_millis(800)),
    Fault::Throttle,
    Fault::Outage,
    Fault::Hang,
    Fault::LostReply,
    Fault::Denied,
];

/// The resources that have an admission webhook.
pub const GUARDED_RESOURCES: [&str; 2] = ["pods/eviction", "nodes"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Spot,
    Rebalance,
    ShuttingDown,
    ScaleIn,
    /// The hook holds the instance, and no message says so.
    LostScaleIn,
    Launch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Notify(Subject, Notice),
    /// Sends one of the earlier messages again.
    Duplicate(usize),
    ExpireMessages,
    /// The newcomer's Node joins.
    Join,
    LiftBudget,
    Kill {
        down: Duration,
    },
    Terminate {
        down: Duration,
    },
    AwsFault(&'static str, Fault),
    AwsRecovers(&'static str),
    FailBatchEntries(usize),
    ApiOutage,
    ApiHang,
    ApiRecovers,
    /// The webhook on this resource changes its verdict.
    Admission(&'static str, Verdict),
    DeleteNode,
    RegisterAgain,
    Uncordon,
}

/// The steps in order, each with its time from the start.
pub fn draw(rng: &mut Rng) -> Vec<(Duration, Step)> {
    let mut steps = notices(rng);
    // A crash does most harm while a notice is being acted on.
    for _ in 0..rng.usize(3..6) {
        let (at, down) = (pick(rng, &steps).0 + rng.u64(..500), Duration::from_millis(rng.u64(..400)));
        steps.push((at, pick(rng, &[Step::Kill { down }, Step::Kill { down }, Step::Terminate { down }])));
    }
    steps.extend(faults(rng));
    steps.push((rng.u64(SPAN), Step::LiftBudget));
    steps.sort_by_key(|&(at, _)| at);
    steps.into_iter().map(|(at, step)| (Duration::from_millis(at), step)).collect()
}

fn notices(rng: &mut Rng) -> Vec<(u64, Step)> {
    let mut steps = Vec::new();
    for subject in (0..DOOMED).map(Subject::Doomed).chain([Subject::Unmanaged, Subject::Stranger, Subject::Terminated])
    {
        let first = rng.u64(SPAN);
        let mut notices = vec![Notice::Spot, Notice::Rebalance, Notice::ShuttingDown];
        notices.retain(|_| rng.u8(..3) == 0);
        match subject {
            // The record goes with the Node, and only a scale-in can be found again without it or a message.
            Subject::Doomed(DELETED) => {
                notices = vec![Notice::ScaleIn];
                let at = first + rng.u64(..2000);
                steps.extend([(at, Step::DeleteNode), (at + rng.u64(200..2500), Step::RegisterAgain)]);
            }
            Subject::Doomed(UNCORDONED) => {
                notices.push(Notice::Spot);
                steps.push((first + rng.u64(1500..5000), Step::Uncordon));
            }
            Subject::Terminated => notices.push(Notice::Spot),
            Subject::Doomed(_) if !notices.is_empty() && rng.bool() => {}
            Subject::Doomed(_) => notices.push(pick(rng, &[Notice::ScaleIn, Notice::ScaleIn, Notice::LostScaleIn])),
            _ => notices.push(Notice::ScaleIn),
        }
        steps.extend(notices.into_iter().map(|notice| (first + rng.u64(..1500), Step::Notify(subject, notice))));
    }
    let launch = rng.u64(SPAN);
    steps.extend([(launch, Step::Notify(Subject::Newcomer, Notice::Launch)), (launch + rng.u64(..3000), Step::Join)]);
    for _ in 0..6 {
        steps.push((rng.u64(SPAN), Step::Duplicate(rng.u16(..).into())));
    }
    steps
}

fn faults(rng: &mut Rng) -> Vec<(u64, Step)> {
    let mut spells = Vec::new();
    for fault in FAULTS {
        let scope = pick(rng, &SCOPES);
        spells.push((Step::AwsFault(scope, fault), Step::AwsRecovers(scope)));
    }
    for _ in 0..rng.usize(1..3) {
        spells.push((pick(rng, &[Step::ApiOutage, Step::ApiHang]), Step::ApiRecovers));
    }
    for resource in GUARDED_RESOURCES {
        for verdict in [Verdict::Hang, Verdict::Deny(pick(rng, &[400, 403, 404, 429, 500]))] {
            spells.push((Step::Admission(resource, verdict), Step::Admission(resource, Verdict::Allow)));
        }
    }
    let mut steps = vec![(rng.u64(SPAN), Step::FailBatchEntries(rng.usize(1..5)))];
    for (begin, end) in spells {
        let at = rng.u64(SPAN);
        steps.extend([(at, begin), (at + rng.u64(200..2500), end)]);
    }
    if rng.u8(..3) == 0 {
        steps.push((rng.u64(SPAN), Step::ExpireMessages));
    }
    steps
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_alone_decides_the_schedule() {
        let of = |seed| draw(&mut Rng::with_seed(seed));
        assert_eq!(of(1), of(1));
        assert_ne!(of(1), of(2));
    }
}
