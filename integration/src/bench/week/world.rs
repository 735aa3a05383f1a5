//! The load and the spot prices. They are drawn before any run, so that every setting meets the same.

use std::{array, f64::consts::TAU};

use fastrand::Rng;

use super::groups::{GROUPS, GroupSpec, Resources, ZONES};

/// Replicas and spot prices change every five minutes.
pub const PERIODS_PER_HOUR: u32 = 12;
const APPS: usize = 24;

pub struct World {
    pub apps: Vec<App>,
    /// From midnight before a Monday.
    pub periods: Vec<Period>,
}

pub struct App {
    pub requests: Resources,
    pub needs_on_demand: bool,
}

pub struct Period {
    /// By app.
    pub replicas: Vec<u32>,
    /// For an hour, by group and zone.
    pub prices: [[f64; ZONES.len()]; GROUPS.len()],
}

/// How an app's replicas move.
struct Curve {
    peak: f64,
    peak_hour: f64,
    /// The share of the peak that is left at night.
    floor: f64,
    noise: f64,
}

impl App {
    pub fn may_use(&self, group: &GroupSpec) -> bool {
        !(self.needs_on_demand && group.spot)
    }
}

impl World {
    pub fn new(seed: u64, hours: u32) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (apps, mut curves): (Vec<_>, Vec<_>) = (0..APPS).map(|number| app(number, &mut rng)).unzip();
        // Spot prices, as shares of the list price.
        let mut shares = GROUPS.map(|_| ZONES.map(|_| between(&mut rng, 0.3, 0.5)));
        let periods = (0..hours * PERIODS_PER_HOUR).map(|period| {
            for share in shares.as_flattened_mut() {
                *share = (*share * between(&mut rng, 0.993, 1.007)).clamp(0.2, 0.8);
            }
            let price = |group: &GroupSpec, share| group.list_price * if group.spot { share } else { 1.0 };
            let hour = f64::from(period) / f64::from(PERIODS_PER_HOUR);
            Period {
                replicas: curves.iter_mut().map(|curve| curve.replicas(hour, &mut rng)).collect(),
                prices: array::from_fn(|at| shares[at].map(|share| price(&GROUPS[at], share))),
            }
        });
        Self { apps, periods: periods.collect() }
    }

    /// The least that any cluster of these groups could pay to run every pod all the time. A node costs at least
    /// what its pods' requests of any one resource do at the lowest price for a unit that each of them may use.
    pub fn lower_bound(&self) -> f64 {
        let hourly = |period: &Period, resource: usize| -> f64 {
            let apps = self.apps.iter().zip(&period.replicas);
            apps.map(|(app, replicas)| {
                let groups = GROUPS.iter().zip(period.prices).filter(|(group, _)| app.may_use(group));
                let units = groups.flat_map(|(group, prices)| prices.map(|it| it / f64::from(group.room()[resource])));
                units.fold(f64::INFINITY, f64::min) * f64::from(replicas * app.requests[resource])
            })
            .sum()
        };
        let sum: f64 = self.periods.iter().map(|period| hourly(period, 0).max(hourly(period, 1))).sum();
        sum / f64::from(PERIODS_PER_HOUR)
    }
}

/// One app in three stays on on-demand nodes, and one in four has no daily curve.
fn app(number: usize, rng: &mut Rng) -> (App, Curve) {
    let cpu = [100, 250, 250, 500, 500, 1000, 1000, 2000][rng.usize(..8)];
    let memory = cpu * [1, 2, 2, 4, 4, 6][rng.usize(..6)] * 1024 / 1000;
    let peak = between(rng, 3.0, if cpu < 1000 { 20.0 } else { 10.0 });
    let floor = if number.is_multiple_of(4) { 1.0 } else { between(rng, 0.15, 0.4) };
    let curve = Curve { peak, peak_hour: between(rng, 12.0, 17.0), floor, noise: 0.0 };
    (App { requests: [cpu, memory, 1], needs_on_demand: number.is_multiple_of(3) }, curve)
}

impl Curve {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small, positive count")]
    fn replicas(&mut self, hour: f64, rng: &mut Rng) -> u32 {
        self.noise = 0.9 * self.noise + between(rng, -0.06, 0.06);
        let daylight = f64::midpoint(1.0, ((hour - self.peak_hour) / 24.0 * TAU).cos());
        let weekend = if hour % 168.0 >= 120.0 { 0.5 } else { 1.0 };
        let share = self.floor + (1.0 - self.floor) * daylight * weekend * (1.0 + self.noise);
        (self.peak * share).ceil() as u32
    }
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * rng.f64()
}
