//! Asking an HTTP gate for its consent.

use reqwest::{Client, Url, header::CONTENT_TYPE, redirect};

use crate::{Patience, endpoint::describe};

/// Posts `json` once, and succeeds on 2xx. The error never holds the URL, which may be a secret.
pub async fn ask_gate(url: &str, json: String) -> Result<(), String> {
    let url = Url::parse(url).map_err(|error| format!("not a URL: {error}"))?;
    // A redirect to a login page would otherwise pass for consent.
    let builder = Client::builder().timeout(Patience::default().timeout).redirect(redirect::Policy::none()).no_proxy();
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    let sent =
        async { builder.build()?.post(url.clone()).header(CONTENT_TYPE, "application/json").body(json).send().await };
    let status = sent.await.map_err(|error| describe(error, &url))?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answers {status}")) }
}
