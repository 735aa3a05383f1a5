//! The notice that a drill sends: AWS Health's announcement of maintenance, with no start.
//!
//! - It has no deadline and can be averted, so no setting lets it override a disruption budget.
//! - It has an ARN of its own. A made-up rebalance recommendation would merge with a real one, which would then end
//!   with the drill.
//! - It can be withdrawn through the queue, and it lapses after its end. Neither a killed drill nor a notice that is
//!   picked up late keeps the node for good.

use jiff::Timestamp;
use serde_json::json;
use vacate_core::{Cause, InstanceId, Maintenance, Reason};

pub struct DrillNotice {
    id: String,
    instance: InstanceId,
    end: Timestamp,
}

impl DrillNotice {
    pub fn new(instance: InstanceId, end: Timestamp) -> Self {
        Self { id: format!("drill-{:08x}", fastrand::u32(..)), instance, end }
    }

    pub fn announcement(&self) -> String {
        self.body("upcoming")
    }

    pub fn withdrawal(&self) -> String {
        self.body("closed")
    }

    /// Whether a reason comes from this very notice.
    pub fn caused(&self, reason: &Reason) -> bool {
        matches!(&reason.event.cause, Cause::ScheduledChange(maintenance) if maintenance.drill() == Some(&self.id))
    }

    /// It has no `time`, so that the queue's clock counts rather than this machine's.
    fn body(&self, status: &str) -> String {
        let detail = json!({
            "eventArn": format!("{}{}", Maintenance::DRILL_ARN, self.id),
            "service": "EC2",
            "eventTypeCode": "VACATE_DRILL",
            "eventTypeCategory": "scheduledChange",
            "statusCode": status,
            "endTime": format!("{:.0}", self.end),
            "affectedEntities": [{"entityValue": self.instance}],
        });
        json!({"id": self.id, "source": "aws.health", "detail-type": "AWS Health Event", "detail": detail}).to_string()
    }
}
