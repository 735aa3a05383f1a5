//! Go-template rendering and delivery of webhooks.
//!
//! A [`Webhook`] queues each [`Notification`], renders it with a [`Template`] and posts the result in the background.
//! `docs/webhooks.md` describes the settings, fields and functions.

mod body;
mod endpoint;
mod gate;
mod notification;
mod queue;
mod samples;
mod template;

use std::{io, path::PathBuf};

pub use endpoint::Patience;
pub use gate::ask_gate;
pub use notification::Notification;
pub use queue::{Delivery, Webhook};
pub use template::{Template, TemplateError};

/// The `webhook-*` settings. It has no `Debug`, because most of them can hold secrets.
#[derive(Clone, Default)]
pub struct Config {
    /// Where to post.
    pub url: String,
    /// An `http://`, `https://` or `tcp://` proxy.
    pub proxy: Option<String>,
    /// A JSON object of strings, in place of the default `Content-Type` header.
    pub headers: Option<String>,
    /// The body's template, in place of the default.
    pub template: Option<String>,
    /// A file that holds the template. It wins over `template` and is read for each notification.
    pub template_file: Option<PathBuf>,
}

/// A setting that can't be used. The message is complete, and never quotes a URL or a header's value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL is unusable.
    #[error("webhook-url: {0}")]
    Url(String),
    /// The proxy is unusable.
    #[error("webhook-proxy: {0}")]
    Proxy(String),
    /// The headers are unusable.
    #[error("webhook-headers: {0}")]
    Headers(String),
    /// The inline template is unusable.
    #[error("webhook-template: {0}")]
    Template(TemplateError),
    /// The template file can't be read.
    #[error("webhook-template-file: cannot read {}: {}", .0.display(), .1)]
    ReadTemplateFile(PathBuf, io::Error),
    /// The template in the file is unusable.
    #[error("webhook-template-file: {}: {}", .0.display(), .1)]
    TemplateFile(PathBuf, TemplateError),
    /// TLS is needed and can't be set up, usually for want of a CA bundle.
    #[error("webhook-url: cannot set up TLS: {0}")]
    Tls(String),
}
