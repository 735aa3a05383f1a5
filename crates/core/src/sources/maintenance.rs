//! The maintenance that EC2 lists. AWS Health announces it too, but its messages can be lost, and it may not say when
//! an event is over.
//!
//! The two share no id, so events for one instance that start in the same minute are taken to be one.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::{Cache, Cause, InstanceEvent, InstanceId, Maintenance, Mode, Notice, Reason};

/// Maintenance that EC2 lists for an instance.
#[derive(Debug)]
pub struct ScheduledEvent {
    /// The instance.
    pub instance: InstanceId,
    /// EC2's id for the event.
    pub id: String,
    /// Its earliest start.
    pub start: Option<Timestamp>,
    /// Its latest end.
    pub end: Option<Timestamp>,
    /// It is completed or cancelled. Such events stay listed for up to a week.
    pub finished: bool,
}

/// What the whole list, as of the time at which it was `asked` for, says about this cluster's instances.
pub fn maintenance_notices(mut listed: Vec<ScheduledEvent>, asked: Timestamp, cache: &impl Cache) -> Vec<Notice> {
    listed.retain(|event| cache.node(&event.instance).is_some());
    let still_listed: HashSet<_> = listed.iter().map(|event| (&event.instance, &event.id)).collect();
    let mut notices = Vec::new();
    // A stop and start clears an event without a trace.
    for record in cache.records() {
        for Reason { event, .. } in record.current().filter(|reason| reason.mode == Mode::Queue) {
            if let Cause::ScheduledChange(Maintenance { ec2_event_id: Some(id), .. }) = &event.cause
                && !still_listed.contains(&(&record.instance, id))
            {
                notices.push(Notice::withdrawal(&record.instance, event));
            }
        }
    }
    for ScheduledEvent { instance, id, start, end, finished } in listed {
        let cause =
            Cause::ScheduledChange(Maintenance { ec2_event_id: Some(id.clone()), end, ..Maintenance::default() });
        let event = InstanceEvent { cause, id, sent: asked, deadline: start };
        notices.push(Notice { withdrawn: finished, ..Notice::new(instance, event) });
    }
    notices
}
