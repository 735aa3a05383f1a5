//! Instances that their group neither uses nor removes.

use super::{Pass, member::is_dead_in_standby};
use crate::Lifecycle;

impl Pass<'_> {
    /// Whoever left them there, people should know why they are passed over, and that they are paid for.
    pub(super) fn note_left_behind(&mut self) {
        for seen in self.groups.iter().flat_map(|census| &census.members) {
            let name = seen.name();
            match seen.member.lifecycle {
                Lifecycle::Retained => {
                    let message = format!("{name} is retained by its group until someone terminates it again");
                    self.notes.stranded.push(("Retained", message));
                }
                _ if self.entry(&seen.member.instance).is_some() => {}
                Lifecycle::Standby if is_dead_in_standby(seen.member) => {
                    let message = format!("{name} is not running, and stays in Standby until someone terminates it");
                    self.notes.stranded.push(("DeadInStandby", message));
                }
                Lifecycle::Standby if seen.covered => {
                    self.notes.wait(("InStandby", format!("{name} is in Standby, and is not being retired")));
                }
                _ => {}
            }
        }
    }
}
