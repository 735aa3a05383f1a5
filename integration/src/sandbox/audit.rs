//! What the controller has asked of the API server, by the server's audit log.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

use super::Sandbox;

/// A request that has been answered.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    /// The object's name. Empty for most lists.
    pub name: String,
    /// The path and the query, percent-encoded.
    pub uri: String,
}

impl Sandbox {
    /// The requests of service accounts with a verb and a resource, such as `create` and `pods/eviction`, oldest first.
    pub fn api_requests(&self, verb: &str, resource: &str) -> Result<Vec<ApiRequest>> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let mut log = BufReader::new(File::open(&self.plane.api_server.audit_log)?);
        log.seek(SeekFrom::Start(self.audit_offset))?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut requests = Vec::new();
        for line in log.lines() {
            // The last line may be half written.
            let Ok(event) = serde_json::from_str::<Value>(&line?) else { continue };
            // A request is logged when it ends, which for one of the last test's can be late.
            if text(&event["requestReceivedTimestamp"]).parse::<Timestamp>()? < self.started {
                continue;
            }
            let object = &event["objectRef"];
            if event["verb"] == verb && object["resource"] == resource && text(&object["subresource"]) == subresource {
                requests.push(ApiRequest { name: text(&object["name"]), uri: text(&event["requestURI"]) });
            }
        }
        Ok(requests)
    }
}
