//! The open cases. The `registry` routes news to them, and a `driver` for each performs its effects.

mod backlog;
mod calls;
mod driver;
mod registry;

pub use self::{
    calls::{Calls, Instances, ask_gate},
    driver::drive_all,
    registry::{Cases, CurrentCases, Mail},
};
