//! Cron schedules in a time zone.

use std::{iter, time::Duration};

use cronexpr::Crontab;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::TimeExt;

/// A schedule that has not come round in this time never does.
const LONGEST_CYCLE: Duration = Duration::from_hours(4 * 366 * 24);

pub(super) struct Schedule {
    /// Read as UTC. In a zone with changes of offset, cronexpr's search can go round in circles.
    crontab: Crontab,
    zone: TimeZone,
}

impl Schedule {
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        let fields = match text.trim() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            fields => fields,
        };
        let crontab = cronexpr::parse_crontab(&format!("{} UTC", fields.to_ascii_uppercase()));
        Ok(Self { crontab: crontab.map_err(|_| format!("schedule `{text}` is not five cron fields"))?, zone })
    }

    /// Whether one of its times fell within the `period` up to `now`.
    pub fn came_within(&self, period: Duration, now: Timestamp) -> bool {
        self.first_between(now.minus(period.min(LONGEST_CYCLE)), now).is_some()
    }

    /// The first of its times after this one; none if it never comes.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.first_between(time, time.plus(LONGEST_CYCLE))
    }

    /// A time that the clocks skip does not come, and one that they repeat comes twice.
    fn first_between(&self, from: Timestamp, to: Timestamp) -> Option<Timestamp> {
        let changes = self.zone.following(from).map(|change| change.timestamp()).take_while(|change| *change <= to);
        // Each stretch has one offset, and runs from just after one bound up to the next.
        let just_before = changes.map(|change| change.minus(Duration::from_nanos(1)));
        let bounds: Vec<_> = iter::once(from).chain(just_before).chain([to]).collect();
        bounds.array_windows().find_map(|&[after, until]| {
            let offset = SignedDuration::from(self.zone.to_offset(until));
            let on_the_clock = self.crontab.find_next(after.checked_add(offset).unwrap_or(after)).ok()?;
            on_the_clock.timestamp().checked_sub(offset).ok().filter(|next| *next <= until)
        })
    }
}

/// The zone that a `timeZone` field names.
pub(super) fn time_zone(name: Option<&str>) -> Result<TimeZone, String> {
    let name = name.unwrap_or("UTC");
    TimeZone::get(name).map_err(|_| format!("timeZone `{name}` is unknown"))
}

#[cfg(test)]
mod tests {
    use jiff::civil::Weekday;

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn came(text: &str, zone: &str, now: &str) -> bool {
        Schedule::parse(text, TimeZone::get(zone).unwrap()).unwrap().came_within(HOUR / 4, now.parse().unwrap())
    }

    #[test]
    fn a_skipped_time_does_not_come_and_a_repeated_one_comes_twice() {
        for (now, expected) in [
            ("2030-03-31T00:40:00Z", false),
            ("2030-03-31T01:40:00Z", false),
            ("2030-10-27T00:40:00Z", true),
            ("2030-10-27T01:40:00Z", true),
        ] {
            assert_eq!(came("30 2 * * *", "Europe/Paris", now), expected, "{now}");
        }
        assert!(came("0 3 * * *", "Europe/Paris", "2030-03-31T01:00:00Z"));
    }

    #[test]
    fn every_zone_agrees_with_its_clocks_across_a_change_of_offset() {
        let start: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        for name in jiff::tz::db().available() {
            let zone = TimeZone::get(name.as_str()).unwrap();
            let schedule = Schedule::parse("0 9 * 3,4,10 sun", zone.clone()).unwrap();
            for change in zone.following(start).take(2) {
                for now in (0..12).map(|hours| change.timestamp().plus(HOUR * hours)) {
                    let clock = zone.to_datetime(now);
                    let expected =
                        clock.hour() == 9 && clock.weekday() == Weekday::Sunday && [3, 4, 10].contains(&clock.month());
                    assert_eq!(schedule.came_within(HOUR, now), expected, "{name} at {now}");
                }
            }
        }
    }

    #[test]
    fn the_next_time_is_by_the_clocks_of_its_day() {
        for (text, after, expected) in [
            ("0 9 * * mon", "2030-03-29T12:00:00Z", "2030-04-01T07:00:00Z"),
            ("30 2 * * *", "2030-03-30T12:00:00Z", "2030-04-01T00:30:00Z"),
            ("30 2 * * *", "2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"),
        ] {
            let schedule = Schedule::parse(text, TimeZone::get("Europe/Paris").unwrap()).unwrap();
            assert_eq!(schedule.next_after(after.parse().unwrap()), expected.parse().ok(), "{text} after {after}");
        }
    }

    #[test]
    fn a_schedule_that_never_comes_is_given_up_on() {
        let schedule = Schedule::parse("0 0 31 2 *", TimeZone::get("Australia/Lord_Howe").unwrap()).unwrap();
        assert!(!schedule.came_within(Duration::MAX, "2030-01-01T00:00:00Z".parse().unwrap()));
    }
}
