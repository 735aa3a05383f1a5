//! What the service knows, and how it answers.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE};

use super::{
    faults::Fault,
    items::{self, Item},
};
use crate::{Journal, aws::Instance};

const TOKEN: &str = "x-aws-ec2-metadata-token";
const TTL: &str = "x-aws-ec2-metadata-token-ttl-seconds";

/// A request that the service got.
#[derive(Clone, Debug)]
pub struct Request {
    /// When, on the journal's scale.
    pub at: Duration,
    /// What for.
    pub item: Item,
    /// The token that it carried.
    pub token: Option<String>,
    /// The status of its reply, if it got one.
    pub status: Option<u16>,
}

pub(super) struct Service {
    pub requires_tokens: bool,
    pub requests: Vec<Request>,
    /// By path.
    bodies: BTreeMap<String, String>,
    /// When each expires.
    tokens: BTreeMap<String, Duration>,
    faults: BTreeMap<Item, Fault>,
    instance: String,
    journal: Journal,
}

impl Service {
    pub fn new(instance: &Instance, journal: Journal) -> Self {
        let (requests, tokens, faults) = Default::default();
        let bodies = items::quiet(instance);
        Self { requires_tokens: true, requests, bodies, tokens, faults, instance: instance.id.clone(), journal }
    }

    pub fn set(&mut self, item: Item, body: Option<String>) {
        let shown = body.as_deref().unwrap_or("404").split_whitespace().collect::<Vec<_>>().join(" ");
        self.note(&format!("{item:?} is {shown:.300}"));
        match body {
            Some(body) => self.bodies.insert(item.path().to_owned(), body),
            None => self.bodies.remove(item.path()),
        };
    }

    pub fn revoke_tokens(&mut self) {
        self.note("tokens are revoked");
        self.tokens.clear();
    }

    pub fn fail(&mut self, items: &[Item], fault: Fault) {
        self.note(&format!("{items:?} fail with {fault:?}"));
        self.faults.extend(items.iter().map(|item| (*item, fault)));
    }

    pub fn recover(&mut self) {
        self.note("faults end");
        self.faults.clear();
    }

    fn note(&self, what: &str) {
        self.journal.note(format!("metadata of {}: {what}", self.instance));
    }

    /// The body for a request, whose headers' names are in lower case.
    pub fn answer(&mut self, method: &str, path: &str, headers: &BTreeMap<String, String>) -> Result<String, Fault> {
        let (item, token) = (Item::at(path), headers.get(TOKEN));
        let reply = match (self.faults.get(&item), method, item) {
            (Some(fault), ..) => Err(*fault),
            (None, "PUT", Item::Token) => self.issue_token(headers),
            (None, "GET", item) if item != Item::Token => self.read(path, token),
            _ => Err(Fault::Status(405)),
        };
        let status = match reply {
            Err(Fault::Status(status)) => Some(status),
            Err(Fault::Hang | Fault::Reset) => None,
            _ => Some(200),
        };
        self.requests.push(Request { at: self.journal.now(), item, token: token.cloned(), status });
        reply
    }

    fn issue_token(&mut self, headers: &BTreeMap<String, String>) -> Result<String, Fault> {
        if headers.contains_key("x-forwarded-for") {
            return Err(Fault::Status(403));
        }
        let seconds = headers.get(TTL).and_then(|ttl| ttl.parse().ok()).filter(|ttl| (1..=21_600).contains(ttl));
        let expiry = self.journal.now() + Duration::from_secs(seconds.ok_or(Fault::Status(400))?);
        let token = BASE64_URL_SAFE.encode([(); 40].map(|()| fastrand::u8(..)));
        self.tokens.insert(token.clone(), expiry);
        Ok(token)
    }

    fn read(&self, path: &str, token: Option<&String>) -> Result<String, Fault> {
        let is_valid = |token| self.tokens.get(token).is_some_and(|expiry| self.journal.now() < *expiry);
        if !token.map_or(!self.requires_tokens, is_valid) {
            return Err(Fault::Status(401));
        }
        self.bodies.get(path).cloned().ok_or(Fault::Status(404))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wants_a_live_token_that_was_asked_for_with_a_lifetime() {
        let mut service = Service::new(&Instance::default(), Journal::new());
        let header = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
        let (put, get) = (Item::Token.path(), Item::Lifecycle.path());
        for headers in [BTreeMap::new(), header(TTL, "0"), header(TTL, "21601")] {
            assert_eq!(service.answer("PUT", put, &headers), Err(Fault::Status(400)));
        }
        let token = header(TOKEN, &service.answer("PUT", put, &header(TTL, "21600")).unwrap());
        assert_eq!(service.answer("GET", get, &token).unwrap(), "InService");
        assert_eq!(service.answer("GET", get, &BTreeMap::new()), Err(Fault::Status(401)));

        service.revoke_tokens();
        service.requires_tokens = false;
        assert_eq!(service.answer("GET", get, &token), Err(Fault::Status(401)));
        assert_eq!(service.answer("GET", get, &BTreeMap::new()).unwrap(), "InService");
    }
}
