//! Chooses the template, and follows it when it lives in a file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use tracing::warn;

use crate::{Config, Error, Notification, Template, TemplateError, endpoint::sends_json, template::MAX_SOURCE};

/// The text is encoded as a whole, so the body is JSON whatever the values hold.
const DEFAULT: &str = r#"
{{- $text := print "[NTH][Instance Interruption] EventID: " .EventID " - Kind: " .Kind " - Instance: " .InstanceID
    " - Node: " .NodeName " - Description: " .Description " - Start Time: " .StartTime }}
{{- if eq .Outcome "restored" }}{{ $text = print $text " - Outcome: restored" }}{{ end }}
{{- if not .Success }}{{ $text = print $text " - Error: " .Error }}{{ end -}}
{"text":{{ toRawJson $text }}}"#;

pub struct Body {
    template: Template,
    file: Option<PathBuf>,
    is_json: bool,
}

impl Body {
    pub fn new(config: Config) -> Result<Self, Error> {
        let template = match &config.template_file {
            Some(path) => load(path)?,
            None => Template::parse(config.template.as_deref().unwrap_or(DEFAULT)).map_err(Error::Template)?,
        };
        Ok(Self { template, file: config.template_file, is_json: sends_json(config.headers.as_deref()) })
    }

    pub fn render(&mut self, notification: &Notification) -> Result<String, TemplateError> {
        match self.file.as_deref().map(load) {
            Some(Ok(template)) => self.template = template,
            Some(Err(error)) => warn!(%error, "Keeping the last good webhook template"),
            None => {}
        }
        if self.is_json { self.template.render_json(notification) } else { self.template.render(notification) }
    }
}

impl Config {
    /// What is accepted, but can't be what was meant: a template that gives no JSON under a JSON content type. Unusable
    /// settings are left to [`Webhook::start`].
    pub fn warning(&self) -> Option<String> {
        let fault = Body::new(self.clone()).ok().filter(|body| body.is_json)?.template.json_fault()?;
        let setting = if self.template_file.is_some() { "webhook-template-file" } else { "webhook-template" };
        Some(format!("{setting} gives no valid JSON, though that is the content type. In a sample body: {fault}"))
    }
}

fn load(path: &Path) -> Result<Template, Error> {
    let mut source = String::new();
    File::open(path)
        // One byte more than a template may have is enough for it to be refused.
        .and_then(|file| file.take(MAX_SOURCE as u64 + 1).read_to_string(&mut source))
        .map_err(|error| Error::ReadTemplateFile(path.into(), error))?;
    Template::parse(&source).map_err(|error| Error::TemplateFile(path.into(), error))
}
