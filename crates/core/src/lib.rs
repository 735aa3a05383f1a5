//! What vacate knows and decides, with no I/O, clock or environment.
//!
//! The [`sources`] and the [`planner`] yield [`Notice`]s. All notices for one instance go to its [`Case`](case::Case), a
//! state machine that is told what was observed and answers with what to do next. What must outlive the process, the
//! case writes on the Node as a [`Record`].
//!
//! Released items keep working, but a later release may add variants and fields to them.
//!
//! # One spot warning
//!
//! 1. `sources/decode/ec2.rs` makes a notice of the message, with a deadline two minutes on, and the binary opens the
//!    instance's case. `Case::decide` in `case/mod.rs` runs the parts below, and `case/protocol.rs` lists what they are
//!    told and may ask for.
//! 2. `resolver.rs` finds in the caches that the instance is ours, and `state.rs` adds the notice as a [`Reason`].
//! 3. `urgency.rs` finds the node *doomed*: nothing can prevent its loss, so its requests go first.
//! 4. `writer.rs` sends one patch with the cordon and the record.
//! 5. `drainer.rs` starts a drain, whose stages in `drain/` evict the pods. None waits past its *last call*, the last
//!    moment at which it can still have its grace period.
//! 6. Once no pod is left, `hooks.rs` completes any hook and `acks.rs` has the message deleted. The case stays open
//!    until the Node is gone, and drains again if a pod lands.
//!
//! # Where things go
//!
//! After the first edit, the compiler asks for each match that needs an arm.
//!
//! - **A kind of message** is a function in `sources/decode/`, and a rule in `deploy/terraform/rules.tf`.
//! - **A source that polls** is a rule in `sources/`, and a call in the binary's `sources/mod.rs`.
//! - **A [`Cause`]** is a row in `properties` in `model/cause.rs`, and its words in the binary's `sinks/nth.rs`. One that
//!   waits or ends by itself needs an arm in `case/review.rs`, and one that recurs may need one in `Reason::recurs_in`.
//!   Prefer an optional field in the record: after a rollback, an older release keeps an unknown cause but cannot act.
//! - **A [`DisruptionReason`]** has a class in `model/retirement.rs`, a setting in `policy/spec.rs`, and a rule in
//!   `planner/assess/member.rs`.
//! - **A drain stage** goes in `case/drain/stages.rs`. Its state is lost in a restart, so its limit counts from a time in
//!   the record. A new call needs a request and an input in `case/protocol.rs`, and the binary's `cases/calls.rs`.
//! - **A planner method** is a file in `planner/methods/`, listed in `mod.rs` there.

pub mod case;
mod compat;
mod effects;
pub mod history;
mod model;
pub mod planner;
pub mod policy;
pub mod risks;
pub mod sources;

pub use vacate_scheduling::{Protection, Taint, TimeExt, parse_duration};

pub use self::compat::root::*;
pub use self::{
    model::{
        cache::Cache,
        call::{CallObserver, CallResult, Failure, FailureKind},
        catalog::{Catalog, CatalogEntry, CatalogKey, InstanceType},
        cause::{Cause, Hook, Maintenance, SpotAction},
        config::{Config, Heartbeats, OwnPod},
        group::{Group, Image, Launch, Lifecycle, Member, TypeOverride},
        handling::{Action, Handling},
        instance::{InstanceId, InstanceInfo, InstanceState, Membership},
        manager::{Manager, OPT_IN_TAG},
        marks::{LOAD_BALANCER_LABEL, LOAD_BALANCER_LABEL_VALUE, Patch, SCALE_DOWN_DISABLED_ANNOTATION},
        node::{Node, NodeCondition, NodeDetails, Readiness, Stored},
        notice::{InstanceEvent, Mode, Notice},
        pod::{Detached, Owner, Pod, TEMPLATE_HASH_LABEL, VolumeClaim},
        price::Price,
        reason::{Reason, Stage},
        record::{Outcome, RECORD_ANNOTATION, Record, RecordError},
        retirement::{DisruptionReason, Phase, Retirement},
        startup::StartupTaints,
        text::{excerpt, first_few},
    },
    sources::decode::{DecodeError, Decoded, decode},
};
