//! The clock, the agenda of things to come, and bad luck.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Debug},
    ops::Range,
    panic,
    rc::{Rc, Weak},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use vacate_core::{
    CallResult, Failure, FailureKind, TimeExt,
    case::{Effect, Input},
    history::DrainReport,
};

use super::Process;

pub const START: Timestamp = Timestamp::constant(1_900_000_000, 0);
/// Far more than any story needs.
const MAX_STEPS: u64 = 200_000;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A set of stories. Instances go by their numbers, from 0.
pub trait Model: Sized + 'static {
    /// A mistake planted in the controller, to show that the rules would notice.
    type Bug: Copy + panic::RefUnwindSafe;
    /// What a process runs besides its cases.
    type Services;
    /// The longest that a watch lags, and that a request or its reply is under way.
    const LAG: Duration;

    fn random(rng: &mut Rng) -> (Self, Luck);
    fn scenario(&self) -> &dyn Debug;
    fn begin(world: &mut World<Self>);
    /// Comes before each step. Returns whether to take it.
    fn goes_on(world: &mut World<Self>) -> bool;
    fn end(world: &mut World<Self>);
    /// Sees each input on its way to a case.
    fn intercept(world: &mut World<Self>, input: &mut Input);
    fn perform(world: &mut World<Self>, at: usize, effect: Effect);
    fn store_report(_world: &mut World<Self>, _report: &DrainReport) {}
    /// Arranges for the next process.
    fn crashed(world: &mut World<Self>, process: Process<Self>);
}

#[derive(Debug)]
pub struct Luck {
    /// For how long from the start things go wrong.
    pub storm: Duration,
    pub fault_percent: u8,
    /// The chance of a crash before each effect.
    pub crash_percent: u8,
    pub outage: Option<(Service, Range<Duration>)>,
    pub slow_watches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Kubernetes,
    Ec2,
    AutoScaling,
    Sqs,
}

type Step<M> = Box<dyn FnOnce(&mut World<M>)>;

/// Stands for a future or a task: what was scheduled within it is cancelled when it is dropped.
#[derive(Default)]
pub struct Scope(Rc<()>);

impl Scope {
    pub fn handle(&self) -> Weak<()> {
        Rc::downgrade(&self.0)
    }
}

pub struct World<M: Model> {
    pub now: Timestamp,
    pub rng: Rng,
    pub luck: Luck,
    pub bug: Option<M::Bug>,
    pub model: M,
    /// The controller, unless it is down.
    pub process: Option<Process<M>>,
    /// The first rule to be broken, and how.
    pub broken: Option<(String, String)>,
    pub milestones: BTreeSet<String>,
    agenda: BTreeMap<(Timestamp, u64), Step<M>>,
    serial: u64,
    traced: bool,
}

impl<M: Model> World<M> {
    pub fn new(seed: u64, bug: Option<M::Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (model, luck) = M::random(&mut rng);
        let (process, broken, milestones, agenda, serial, traced) = Default::default();
        Self { now: START, rng, luck, bug, model, process, broken, milestones, agenda, serial, traced }
    }

    /// Prints all that happens.
    pub fn traced(self) -> Self {
        println!("{:?}\n{:?}", self.model.scenario(), self.luck);
        Self { traced: true, ..self }
    }

    /// Runs until the story is over, or a rule is broken.
    pub fn run(mut self) -> Self {
        M::begin(&mut self);
        let mut steps = 0;
        while let Some(((time, _), step)) = self.agenda.pop_first().filter(|_| self.broken.is_none()) {
            (self.now, steps) = (time, steps + 1);
            if !M::goes_on(&mut self) {
                break;
            }
            step(&mut self);
            self.require(CommonRule::ComeToRest, steps < MAX_STEPS, "the schedule does not end");
        }
        M::end(&mut self);
        self
    }

    pub fn require(&mut self, rule: impl Debug, holds: bool, otherwise: &str) {
        if !holds && self.broken.is_none() {
            self.note(format_args!("BROKEN {rule:?}: {otherwise}"));
            self.broken = Some((format!("{rule:?}"), otherwise.to_owned()));
        }
    }

    pub fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        let serial = self.serial();
        self.agenda.insert((self.now.plus(delay), serial), Box::new(step));
    }

    /// Schedules a step for some time in this range of seconds.
    pub fn sometime(&mut self, seconds: Range<u64>, step: impl FnOnce(&mut Self) + 'static) {
        let delay = Duration::from_millis(self.rng.u64(seconds.start * 1000..seconds.end * 1000));
        self.after(delay, step);
    }

    pub fn after_within(&mut self, scope: Weak<()>, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| {
            if scope.strong_count() > 0 {
                step(world);
            }
        });
    }

    /// How far a watch or a read is behind.
    pub fn lag(&mut self) -> Duration {
        if self.luck.slow_watches { self.rng.u32(..=1000) * M::LAG / 1000 } else { self.latency() }
    }

    pub fn latency(&mut self) -> Duration {
        if self.unlucky() { self.rng.u32(..=1000) * M::LAG / 1000 } else { Duration::from_millis(self.rng.u64(1..40)) }
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// Whether faults and crashes have stopped for good.
    pub fn is_calm(&self) -> bool {
        self.now >= START.plus(self.luck.storm)
    }

    pub fn unlucky(&mut self) -> bool {
        !self.is_calm() && self.chance(self.luck.fault_percent)
    }

    pub fn fails(&mut self, service: Service) -> bool {
        let elapsed = self.now.elapsed_since(START);
        let is_down =
            self.luck.outage.as_ref().is_some_and(|(down, during)| *down == service && during.contains(&elapsed));
        (is_down && !self.is_calm()) || self.unlucky()
    }

    /// A request that is under way may take effect even if its caller has given up on it, or died.
    pub fn call<T: 'static>(
        &mut self,
        scope: Weak<()>,
        service: Service,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        then: impl FnOnce(&mut Self, CallResult<T>) + 'static,
    ) {
        let outward = self.latency();
        self.after(outward, move |world| {
            let answer = if world.fails(service) {
                if world.chance(40) {
                    serve(world);
                    world.reach("a reply was lost");
                }
                Err(Failure::new(FailureKind::Unavailable, "no answer"))
            } else {
                Ok(serve(world))
            };
            let back = world.latency();
            world.after_within(scope, back, |world| then(world, answer));
        });
    }

    pub fn reach(&mut self, milestone: &str) {
        if !self.milestones.contains(milestone) {
            self.note(format_args!("* {milestone}"));
            self.milestones.insert(milestone.to_owned());
        }
    }

    pub fn note(&self, what: fmt::Arguments<'_>) {
        if self.traced {
            println!("{:9.3} {what}", self.now.elapsed_since(START).as_secs_f64());
        }
    }
}

/// The rules that hold in every story.
#[derive(Debug)]
pub enum CommonRule {
    /// Each ticket is settled exactly once.
    SettleOnce,
    /// No case spins, and every schedule ends.
    ComeToRest,
}
