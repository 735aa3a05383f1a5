//! Whether the pods of some nodes would find room on the others.
//!
//! The scheduler takes pods in any order and puts each on any node that passes its filters, so it is not enough that
//! one packing exists. The [`Simulation`] therefore places nothing. For each pod that must move, it finds the nodes
//! that would take it now, and shows that all the other moving pods together cannot spoil every one of them. For pods
//! of one size that is exact; otherwise it errs towards keeping a node. Like the filters, it ignores preferences and
//! actual usage. A pod whose scheduling is not modelled keeps its node.
//!
//! [`UnplacedPod::find`] asks the same of each pod of nodes that go in any case, and a [`Packing`] tries the pods that are
//! left on nodes that do not exist yet. A [`NewNode`] is one that is to take the place of others. A [`NodeLoss`] also
//! tells the pods that are sure to find no place from those that only may not.
//!
//! ```text
//! Snapshot ─┬─ NodeFilters: which nodes suit a pod ───── Contention: how much room the others can spoil
//!           └─ PodIndex: which pods a rule is about ──── InterPodFilters: which nodes those pods open or close
//! ```

mod api;
mod budgets;
mod compat;
mod filters;
mod loss;
mod memo;
mod new_node;
mod pod_info;
mod room;
mod simulation;
mod snapshot;
mod successors;
mod template;
mod upcoming;

pub use self::{
    api::{
        DisruptionBudget, Evictee, Identity, LabelSelector, Labels, NodeSelector, Placement, PodSelector, Protection,
        Spread, Taint, Term, TimeExt, Toleration, parse_duration, parse_quantity,
    },
    budgets::Budgets,
    loss::{Fit, NodeLoss},
    new_node::{MovingPods, NewNode},
    pod_info::{Amounts, Needs, PodInfo, Progress, Role},
    room::UnplacedPod,
    simulation::Simulation,
    snapshot::{AttachLimits, Claim, Load, NodeInfo, NodePods, Snapshot, Table, Volume},
    successors::Successors,
    template::{NodeTemplate, Resize},
    upcoming::{Choice, Packing, UpcomingNodes},
};
