//! What vacate knows and decides, with no I/O, clock or environment.
//!
//! The [`sources`] and the [`planner`] yield [`Notice`]s. All notices for one instance go to its [`Case`](case::Case), a
//! state machine that is told what was observed and answers with what to do next. What must outlive the process, the
//! case writes on the Node as a [`Record`].
//!
//! Released items keep working, but a later release may add variants and fields to them.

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
        instance::{InstanceId, InstanceIdentity, InstanceInfo, InstanceState, Membership},
        manager::{Manager, OPT_IN_TAG},
        marks::{LOAD_BALANCER_LABEL, LOAD_BALANCER_LABEL_VALUE, Patch, SCALE_DOWN_DISABLED_ANNOTATION},
        mode::Mode,
        node::{Node, NodeCondition, NodeDetails, Readiness, Stored},
        notice::{InstanceEvent, Notice},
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
