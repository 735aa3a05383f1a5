//! What stands between a call and its service: counting, credentials, IAM and injected faults.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use super::{
    Aws, autoscaling, ec2, elb,
    error::{Error, Result},
    pricing, sqs,
};

/// The IAM policy that aws-node-termination-handler documents.
pub const NTH_ACTIONS: [&str; 6] = [
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeTags",
    "ec2:DescribeInstances",
    "sqs:DeleteMessage",
    "sqs:ReceiveMessage",
];

/// Something that goes wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call takes this much longer, half before it takes effect and half after.
    Latency(Duration),
    /// The service's throttling error.
    Throttle,
    /// HTTP 503.
    Outage,
    /// No answer, not even after recovery.
    Hang,
    /// The call takes effect, but the caller gets HTTP 503.
    LostReply,
    /// IAM refuses the call.
    Denied,
    /// HTTP 400 with this code.
    Code(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Service {
    Sqs,
    Ec2,
    AutoScaling,
    Elb,
    Pricing,
}

impl Service {
    const ALL: [Self; 5] = [Self::Sqs, Self::Ec2, Self::AutoScaling, Self::Elb, Self::Pricing];

    fn prefix(self) -> &'static str {
        match self {
            Self::Sqs => "sqs",
            Self::Ec2 => "ec2",
            Self::AutoScaling => "autoscaling",
            Self::Elb => "elasticloadbalancing",
            Self::Pricing => "pricing",
        }
    }

    pub fn actions(self) -> impl Iterator<Item = Action> {
        let names = match self {
            Self::Sqs => sqs::ACTIONS,
            Self::Ec2 => ec2::ACTIONS,
            Self::AutoScaling => autoscaling::ACTIONS,
            Self::Elb => elb::ACTIONS,
            Self::Pricing => pricing::ACTIONS,
        };
        names.iter().map(move |name| Action { service: self, name })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Action {
    pub service: Service,
    pub name: &'static str,
}

impl Action {
    /// The IAM action. A batch call has that of its single form.
    pub fn permission(self) -> String {
        format!("{}:{}", self.service.prefix(), self.name.trim_end_matches("Batch"))
    }

    fn is_in(self, scope: &str) -> bool {
        scope == "*" || scope == self.service.prefix() || scope == self.permission() || scope == self.to_string()
    }

    fn is_granted_by(self, pattern: &str) -> bool {
        let permission = self.permission();
        pattern.strip_suffix('*').map_or(permission == pattern, |prefix| permission.starts_with(prefix))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service.prefix(), self.name)
    }
}

pub(super) struct Call {
    pub action: Action,
    pub access_key_id: String,
}

#[derive(Default)]
pub(super) struct Rules {
    allowed: Option<Vec<String>>,
    expired_keys: Vec<String>,
    faults: Vec<Injected>,
    /// Auto Scaling's one allowance for all of its calls.
    bucket: Option<Bucket>,
}

struct Bucket {
    /// The time in which one token is added.
    refill: Duration,
    size: u32,
    full_at: Instant,
    throttled: usize,
}

impl Bucket {
    fn take(&mut self) -> bool {
        let now = Instant::now();
        let full_at = self.full_at.max(now) + self.refill;
        let taken = full_at <= now + self.refill * self.size;
        (self.full_at, self.throttled) =
            if taken { (full_at, self.throttled) } else { (self.full_at, self.throttled + 1) };
        taken
    }
}

struct Injected {
    scope: String,
    fault: Fault,
    calls_left: usize,
}

impl Rules {
    fn authorize(&self, call: &Call) -> Result<()> {
        if self.expired_keys.contains(&call.access_key_id) {
            return Err(Error::expired(call.action.service));
        }
        match &self.allowed {
            Some(allowed) if !allowed.iter().any(|pattern| call.action.is_granted_by(pattern)) => {
                Err(Error::denied(call.action))
            }
            _ => Ok(()),
        }
    }

    fn would_fail(&self, call: &Call) -> bool {
        let fails = |rule: &Injected| !matches!(rule.fault, Fault::Latency(_)) && call.action.is_in(&rule.scope);
        self.authorize(call).is_err() || self.faults.iter().any(fails)
    }

    /// Uses up the faults that a call meets: all latencies, and the first of the others.
    fn draw(&mut self, action: Action) -> (Duration, Option<Fault>) {
        let (mut latency, mut failure) = (Duration::ZERO, None);
        for rule in self.faults.iter_mut().filter(|rule| action.is_in(&rule.scope)) {
            match rule.fault {
                Fault::Latency(extra) => latency += extra,
                fault if failure.is_none() => failure = Some(fault),
                _ => continue,
            }
            rule.calls_left -= 1;
        }
        self.faults.retain(|rule| rule.calls_left > 0);
        let is_empty = action.service == Service::AutoScaling && self.bucket.as_mut().is_some_and(|it| !it.take());
        (latency, failure.or(is_empty.then_some(Fault::Throttle)))
    }
}

/// A `scope` is `*`, a service (`sqs`, `ec2`, `autoscaling`, `elasticloadbalancing`, `pricing`) or an action
/// (`sqs:DeleteMessage`, which includes its batch form).
impl Aws {
    /// Makes calls go wrong until [`Aws::recover`]. Long polls that are already waiting fail too.
    pub fn inject(&self, scope: &str, fault: Fault) {
        self.0.journal.note(format!("{scope}: {fault:?}"));
        self.add_fault(scope, usize::MAX, fault);
    }

    /// Makes the next `calls` calls go wrong.
    pub fn fail_next(&self, scope: &str, calls: usize, fault: Fault) {
        self.0.journal.note(format!("{scope}: {fault:?} for {calls} calls"));
        self.add_fault(scope, calls, fault);
    }

    /// Has all of Auto Scaling's calls draw on one bucket of `size` tokens.
    pub fn limit_auto_scaling(&self, per_second: u32, size: u32) {
        let bucket =
            Bucket { refill: Duration::from_secs(1) / per_second, size, full_at: Instant::now(), throttled: 0 };
        self.0.rules.send_modify(|rules| rules.bucket = Some(bucket));
    }

    /// How many calls have found that bucket empty.
    pub fn auto_scaling_throttled(&self) -> usize {
        self.0.rules.borrow().bucket.as_ref().map_or(0, |bucket| bucket.throttled)
    }

    /// Makes IAM refuse calls until [`Aws::recover`].
    pub fn deny(&self, scope: &str) {
        self.inject(scope, Fault::Denied);
    }

    /// Ends the faults that were injected with this very scope, or all of them for `*`.
    pub fn recover(&self, scope: &str) {
        assert_known(scope);
        self.0.journal.note(format!("{scope}: recovered"));
        self.0.rules.send_modify(|rules| rules.faults.retain(|rule| scope != "*" && rule.scope != scope));
    }

    /// Replaces the IAM policy, which at first allows everything. An action may end in `*`.
    pub fn allow_only(&self, actions: impl IntoIterator<Item = impl Into<String>>) {
        self.0.rules.send_modify(|rules| rules.allowed = Some(actions.into_iter().map(Into::into).collect()));
    }

    /// Rejects an access key id from now on, as AWS does temporary credentials that have run out.
    pub fn expire_access_key(&self, id: &str) {
        self.0.journal.note(format!("access key {id} expired"));
        self.0.rules.send_modify(|rules| rules.expired_keys.push(id.to_owned()));
    }

    /// How many calls have arrived, whatever became of them.
    pub fn calls(&self, scope: &str) -> usize {
        assert_known(scope);
        self.0.calls.lock().iter().filter(|(action, _)| action.is_in(scope)).map(|(_, count)| count).sum()
    }

    /// The same for each action that was called.
    pub fn calls_by_action(&self) -> BTreeMap<String, usize> {
        self.0.calls.lock().iter().map(|(action, &count)| (action.to_string(), count)).collect()
    }

    fn add_fault(&self, scope: &str, calls_left: usize, fault: Fault) {
        assert_known(scope);
        if calls_left > 0 {
            self.0.rules.send_modify(|rules| rules.faults.push(Injected { scope: scope.into(), fault, calls_left }));
        }
    }

    /// Lets `perform` answer a call, unless a rule stands in the way.
    pub(super) async fn admit<F>(&self, call: &Call, perform: impl Fn() -> F) -> Result<String>
    where
        F: Future<Output = Result<String>>,
    {
        *self.0.calls.lock().entry(call.action).or_default() += 1;
        let service = call.action.service;
        let mut rules = self.0.rules.subscribe();
        loop {
            rules.borrow().authorize(call)?;
            let mut drawn = (Duration::ZERO, None);
            self.0.rules.send_if_modified(|rules| {
                drawn = rules.draw(call.action);
                false
            });
            let (latency, failure) = drawn;
            travel(latency).await;
            let outcome = match failure {
                Some(Fault::Throttle) => Err(Error::throttled(service)),
                Some(Fault::Outage) => Err(Error::unavailable(service)),
                Some(Fault::Denied) => Err(Error::denied(call.action)),
                Some(Fault::Code(code)) => Err(Error::new(code, "The test has asked for this error.")),
                Some(Fault::Hang) => std::future::pending().await,
                Some(Fault::LostReply) => perform().await.and(Err(Error::unavailable(service))),
                Some(Fault::Latency(_)) | None => tokio::select! {
                    biased;
                    // Or else a poll from before an outage would deliver a message sent during it.
                    _ = rules.wait_for(|rules| rules.would_fail(call)), if call.action.name == "ReceiveMessage" => {
                        continue;
                    }
                    outcome = perform() => outcome,
                },
            };
            travel(latency).await;
            return outcome;
        }
    }
}

async fn travel(round_trip: Duration) {
    if !round_trip.is_zero() {
        tokio::time::sleep(round_trip / 2).await;
    }
}

/// A misspelt scope would match nothing, and its test would pass for no reason.
fn assert_known(scope: &str) {
    let known = Service::ALL.into_iter().flat_map(Service::actions).any(|action| action.is_in(scope));
    assert!(known, "the stand-in has no service or action named {scope}");
}
