//! Released names that have changed or moved. Each module is re-exported at the path of the same name.
//!
//! Enums are re-exported, which cannot warn, because their variants cannot be imported through a type alias.

#![expect(missing_docs, reason = "each says what it has become")]

pub mod root {
    #[doc(hidden)]
    pub use crate::DisruptionReason as Why;

    #[deprecated = "renamed to `CallResult`"]
    pub type Answer<T> = crate::CallResult<T>;
    #[deprecated = "renamed to `InstanceEvent`"]
    pub type Event = crate::InstanceEvent;
    #[deprecated = "renamed to `InstanceInfo`"]
    pub type Facts = crate::InstanceInfo;

    #[doc(hidden)]
    pub mod fit {
        pub use vacate_scheduling::{
            Amounts, AttachLimits, Budgets, Claim, Identity, Labels, Load, Needs, NodeSelector, Placement, PodSelector,
            Progress, Role, Simulation, Spread, Table, Term, Toleration, Volume,
        };

        #[deprecated = "renamed to `Snapshot`"]
        pub type Layout = vacate_scheduling::Snapshot;
        #[deprecated = "renamed to `NodeInfo`"]
        pub type Machine = vacate_scheduling::NodeInfo;
        #[deprecated = "renamed to `PodInfo`"]
        pub type Tenant = vacate_scheduling::PodInfo;
        #[deprecated = "renamed to `NodePods`"]
        pub type Tenants = vacate_scheduling::NodePods;
    }
}

pub mod case {
    #[doc(hidden)]
    pub use crate::case::PostDrainWait as Hold;
}

pub mod policy {
    #[doc(hidden)]
    pub use crate::{
        Action, Group, Handling, Launch, Lifecycle, Member, Phase, TypeOverride,
        planner::{Candidate, Check, Finding, Limits, Plan, consolidate, obstacle, plan},
    };

    #[deprecated = "renamed to `Disruption`"]
    pub type Entry = crate::policy::Disruption;
    #[deprecated = "renamed to `ConsolidationRequest`"]
    pub type Inquiry = crate::planner::ConsolidationRequest;
    #[deprecated = "renamed to `RetirementSpec`"]
    pub type Mandate = crate::policy::RetirementSpec;
    #[deprecated = "renamed to `ConsolidationResult`"]
    pub type Occupancy = crate::planner::ConsolidationResult;
    #[deprecated = "renamed to `PlanInput`"]
    pub type World<'a> = crate::planner::PlanInput<'a>;
}

impl crate::Reason {
    #[deprecated = "renamed to `keeps_cordoned`"]
    pub fn holds(&self) -> bool {
        self.keeps_cordoned()
    }
}

impl crate::Record {
    #[deprecated = "renamed to `keeps_cordoned`"]
    pub fn holds(&self) -> bool {
        self.keeps_cordoned()
    }
}

impl crate::policy::Condition {
    #[deprecated = "renamed to `is_true`"]
    pub fn holds(&self) -> bool {
        self.is_true()
    }
}

impl crate::case::Case {
    #[deprecated = "renamed to `info`"]
    pub fn facts(&self) -> Option<&crate::InstanceInfo> {
        self.info()
    }
}
