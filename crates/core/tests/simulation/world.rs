//! The clock, the agenda of things to come, and bad luck.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::RangeBounds,
    rc::{Rc, Weak},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use vacate_core::TimeExt;

use crate::{
    Bug,
    cloud::Cloud,
    cluster::Cluster,
    process::Process,
    queue::Queue,
    rules::{Evidence, Rule},
    scenario::{Scenario, Service},
    stages::Timeline,
};

pub const START: Timestamp = Timestamp::constant(1_900_000_000, 0);
/// The longest that a watch lags, and that a request or its reply is under way.
pub const LAG: Duration = Duration::from_secs(3);
/// By now every story is over, and every reason for which no end was announced has lapsed.
const EPILOGUE: Duration = Duration::from_hours(3);
/// Far more than any story needs.
const MAX_STEPS: u64 = 50_000;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

type Step = Box<dyn FnOnce(&mut World)>;

/// Stands for a future or a task: what was scheduled within it is cancelled when it is dropped.
#[derive(Default)]
pub struct Scope(Rc<()>);

impl Scope {
    pub fn handle(&self) -> Weak<()> {
        Rc::downgrade(&self.0)
    }
}

pub struct World {
    pub now: Timestamp,
    pub rng: Rng,
    pub scenario: Scenario,
    pub bug: Option<Bug>,
    pub cloud: Cloud,
    pub cluster: Cluster,
    pub queue: Queue,
    /// The controller, unless it is down.
    pub process: Option<Process>,
    pub evidence: Evidence,
    pub timeline: Timeline,
    /// The first rule to be broken, and how.
    pub broken: Option<(Rule, String)>,
    pub milestones: BTreeSet<&'static str>,
    agenda: BTreeMap<(Duration, u64), Step>,
    elapsed: Duration,
    serial: u64,
    traced: bool,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: START,
            scenario: Scenario::random(&mut rng),
            rng,
            bug,
            cloud: Cloud::default(),
            cluster: Cluster::default(),
            queue: Queue::default(),
            process: None,
            evidence: Evidence::default(),
            timeline: Timeline::default(),
            broken: None,
            milestones: BTreeSet::new(),
            agenda: BTreeMap::new(),
            elapsed: Duration::ZERO,
            serial: 0,
            traced: false,
        }
    }

    /// Prints all that happens.
    pub fn traced(self) -> Self {
        println!("{:?}", self.scenario);
        Self { traced: true, ..self }
    }

    /// Runs until nothing more will happen, or a rule is broken.
    pub fn run(mut self) -> Self {
        self.build_cluster();
        self.begin_story();
        self.start_process();
        self.after(EPILOGUE, Self::epilogue);
        for _ in 0..MAX_STEPS {
            let Some(((elapsed, _), step)) = self.agenda.pop_first().filter(|_| self.broken.is_none()) else {
                self.check_all_is_closed();
                return self;
            };
            (self.elapsed, self.now) = (elapsed, START.plus(elapsed));
            self.gather_evidence();
            step(&mut self);
        }
        self.require(Rule::ComeToRest, false, "the schedule does not end");
        self
    }

    pub fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        let serial = self.serial();
        self.agenda.insert((self.elapsed + delay, serial), Box::new(step));
    }

    /// Schedules a step for some time in this range of seconds.
    pub fn sometime(&mut self, seconds: std::ops::Range<u64>, step: impl FnOnce(&mut Self) + 'static) {
        let delay = self.millis(seconds.start * 1000..seconds.end * 1000);
        self.after(delay, step);
    }

    pub fn after_within(&mut self, scope: Weak<()>, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, move |world| {
            if scope.strong_count() > 0 {
                step(world);
            }
        });
    }

    /// The delay of a watch's next event, which cannot overtake the `last` one.
    pub fn lag_behind(&mut self, last: Timestamp) -> Duration {
        let lag = if self.scenario.slow_watches { self.rng.u32(..=1000) * LAG / 1000 } else { self.latency() };
        lag.max(last.elapsed_since(self.now))
    }

    pub fn latency(&mut self) -> Duration {
        if self.unlucky() { self.rng.u32(..=1000) * LAG / 1000 } else { self.millis(1..40) }
    }

    fn millis(&mut self, range: impl RangeBounds<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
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
        self.elapsed >= self.scenario.storm
    }

    pub fn unlucky(&mut self) -> bool {
        !self.is_calm() && self.chance(self.scenario.fault_percent)
    }

    pub fn fails(&mut self, service: Service) -> bool {
        let (down, during) = &self.scenario.outage;
        (*down == Some(service) && during.contains(&self.elapsed) && !self.is_calm()) || self.unlucky()
    }

    pub fn reach(&mut self, milestone: &'static str) {
        self.note(format_args!("* {milestone}"));
        self.milestones.insert(milestone);
    }

    pub fn note(&self, what: fmt::Arguments<'_>) {
        if self.traced {
            println!("{:9.3} {what}", self.elapsed.as_secs_f64());
        }
    }
}
