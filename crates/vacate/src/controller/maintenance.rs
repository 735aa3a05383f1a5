//! Asking EC2 for scheduled maintenance. AWS Health announces it too, but its messages can be lost, and it may not
//! say when an event is over.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use vacate_aws::ScheduledEvent;
use vacate_core::{CallResult, Cause, InstanceEvent, Maintenance, Notice, Stage};

use super::{Context, cases::Cases};

pub async fn poll(context: &Context, cases: &Arc<Cases>) -> CallResult<()> {
    let asked = Timestamp::now();
    let mut listed = context.instances.scheduled_events().await?;
    listed.retain(|event| context.index.node(&event.instance).is_some());
    let still_listed: HashSet<_> = listed.iter().map(|event| (&event.instance, &event.id)).collect();

    // A stop and start clears an event without a trace.
    for node in context.index.recorded() {
        let Some(record) = context.confirmed_record(&node) else { continue };
        for reason in record.reasons.iter().filter(|reason| reason.stage != Stage::Ended) {
            if let Cause::ScheduledChange(Maintenance { ec2_event_id: Some(id), .. }) = &reason.event.cause
                && !still_listed.contains(&(&record.instance, id))
            {
                cases.notify(
                    Notice { withdrawn: true, ..Notice::new(record.instance.clone(), reason.event.clone()) },
                    None,
                );
            }
        }
    }
    for ScheduledEvent { instance, id, start, end, finished } in listed {
        let cause = Cause::ScheduledChange(Maintenance { health_arn: None, ec2_event_id: Some(id.clone()), end });
        let notice = Notice::new(instance, InstanceEvent { cause, id, sent: asked, deadline: start });
        cases.notify(Notice { withdrawn: finished, ..notice }, None);
    }
    Ok(())
}
