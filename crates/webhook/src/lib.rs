//! Go-template rendering and delivery of webhooks.
