//! Drains in clusters that are not tidy.

mod budgets;
mod doomed_nodes;
mod everything;
mod hooks;
mod messages;
mod pods;
mod refusals;
mod registrations;
mod requests;
mod slow_webhooks;
mod support;
mod surge;
mod takeover;
mod terminated_nodes;
