//! A real Kubernetes control plane with stand-ins for AWS and kubelets, in which to run the real `vacate` binary.
//!
//! ```no_run
//! use vacate_sandbox::{Result, Sandbox, messages};
//!
//! # async fn example() -> Result<()> {
//! let sandbox = Sandbox::start().await?;
//! let node = sandbox.add_node().await?;
//! sandbox.add_pod("web", &node).await?;
//! let _vacate = sandbox.controller().start().await?;
//!
//! sandbox.aws.send(messages::spot(&node.instance));
//!
//! sandbox.expect_vacated(&node).await?;
//! assert_eq!(sandbox.journal.evicted(), ["web"]);
//! # Ok(())
//! # }
//! ```
//!
//! ```text
//!               ┌─ Proxy ── kube-apiserver ─┬─ etcd, controller-manager, scheduler
//!               │                           ├─ stand-in admission webhooks
//! Controller ───┤                           └─ stand-in kubelet ──┐
//!               ├─ Metadata, one for each instance ───────────────┤
//!               └─ Aws (SQS, EC2, Auto Scaling) ──────────────────┴─ Journal
//! ```
//!
//! `make tools` fetches the control plane, and `make build` builds the binary. `cargo test` alone does not rebuild it.
//!
//! [`Sandbox::add_group`] gives a group that keeps its size, and whose Nodes join and leave. These make things go
//! wrong:
//!
//! - **The cluster:** [`Sandbox::add_webhook`], [`Sandbox::add_stuck_pod`], [`Sandbox::add_second_node`],
//!   [`Sandbox::delete_node`], [`Sandbox::take_over`], [`Sandbox::start_autoscaler`] and the [`Proxy`].
//! - **AWS:** [`aws::Fault`], [`aws::Aws::interrupt`], [`aws::Aws::exhaust`], [`aws::Aws::impair_zone`] and the delays
//!   of an [`aws::Group`]. Where AWS documents nothing, [`aws::Aws::assume`] has it do the less likely thing.
//! - **The metadata service:** [`Metadata`], which a test sets by hand, since it does not follow the AWS stand-in.
//!
//! The stand-in was written from AWS's documentation, so it cannot show where AWS differs from that. It has no instance
//! weights, and its error texts only resemble AWS's.
//!
//! Tests do not take the controller's word: when a hook is completed or a message deleted, the sandbox lists the
//! instance's pods itself. `SANDBOX_REPORT=1` prints each test's journal and logs even if it passes, and `VACATE_BIN`
//! names another binary to test.

mod admission;
mod availability;
pub mod aws;
pub mod bench;
pub mod chaos;
mod control_plane;
mod controller;
mod journal;
mod kubelet;
mod loopback;
pub mod messages;
pub mod messy;
pub mod metadata;
mod metrics;
mod process;
mod proxy;
mod sandbox;
pub mod tools;
mod wait;

pub use anyhow::Result;

pub use crate::{
    admission::{AdmissionRequest, Verdict, Webhook, WebhookBuilder},
    controller::{Controller, ControllerBuilder},
    journal::{Entry, Event, Journal},
    kubelet::Health,
    metadata::Metadata,
    metrics::Metrics,
    process::{Output, free_port},
    proxy::Proxy,
    sandbox::{ApiRequest, Autoscaler, Budget, DeletedNode, NodeBuilder, Profile, Sandbox, Worker, WorkloadBuilder},
    wait::HTTP,
};

/// A random version 4 UUID.
fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
