//! Answers `AdmissionReview`s over TLS.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use axum::{
    Router, extract,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
    serve::Listener,
};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
    sync::watch,
};
use tokio_rustls::{
    Accept, TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

use super::{AdmissionRequest, Verdict};

/// The path that gives the verdict.
pub(super) const REVIEW: &str = "/review";
/// The path that denies everything.
pub(super) const PROBE: &str = "/probe";

pub(super) type Predicate = Box<dyn Fn(&AdmissionRequest) -> bool + Send + Sync>;

pub(super) struct State {
    pub verdict: watch::Sender<Verdict>,
    pub requests: Mutex<Vec<AdmissionRequest>>,
    pub open: Mutex<Open>,
    predicate: Predicate,
}

/// How many requests have no answer yet.
#[derive(Default)]
pub(super) struct Open {
    pub now: usize,
    pub most: usize,
}

impl State {
    pub fn new(verdict: Verdict, predicate: Predicate) -> Self {
        Self { verdict: watch::Sender::new(verdict), requests: Mutex::default(), open: Mutex::default(), predicate }
    }
}

/// Serves until the runtime ends, and returns the URL. The key is the `.key` file beside the certificate.
pub(super) fn start(runtime: &Handle, certificate: &Path, state: Arc<State>) -> Result<String> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_file(certificate.with_extension("key"))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;

    let _entered = runtime.enter();
    let tcp = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    tcp.set_nonblocking(true)?;
    let url = format!("https://{}", tcp.local_addr()?);
    let listener = TlsListener {
        tcp: TcpListener::from_std(tcp)?,
        acceptor: Arc::new(config).into(),
        handshakes: FuturesUnordered::new(),
    };
    let app = Router::new().route(REVIEW, post(review)).route(PROBE, post(probe)).with_state(state);
    runtime.spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

/// The URL of a port that refuses connections. It stays bound until the runtime ends, so that nothing else takes it.
pub(super) fn closed_port(runtime: &Handle) -> Result<String> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let url = format!("https://{}", socket.local_addr()?);
    runtime.spawn(async move {
        std::future::pending::<()>().await;
        drop(socket);
    });
    Ok(url)
}

async fn review(extract::State(state): extract::State<Arc<State>>, body: String) -> Result<Response, StatusCode> {
    let request = parse(&body)?;
    if !(state.predicate)(&request) {
        return Ok(answer(&request, None));
    }
    let _open = OpenRequest::new(&state.open);
    state.requests.lock().push(request.clone());
    let mut verdicts = state.verdict.subscribe();
    loop {
        let verdict = *verdicts.borrow_and_update();
        match verdict {
            Verdict::Allow => return Ok(answer(&request, None)),
            Verdict::Delay(time) => {
                tokio::time::sleep(time).await;
                return Ok(answer(&request, None));
            }
            Verdict::Deny(code) => return Ok(answer(&request, Some(code))),
            Verdict::Hang => verdicts.changed().await.expect("the state holds the sender"),
        }
    }
}

async fn probe(body: String) -> Result<Response, StatusCode> {
    Ok(answer(&parse(&body)?, Some(400)))
}

fn parse(body: &str) -> Result<AdmissionRequest, StatusCode> {
    #[derive(Deserialize)]
    struct Review {
        request: AdmissionRequest,
    }
    serde_json::from_str::<Review>(body).map(|review| review.request).map_err(|_| StatusCode::BAD_REQUEST)
}

fn answer(request: &AdmissionRequest, denial: Option<u16>) -> Response {
    let status = denial.map(|code| json!({"code": code, "message": "the operator's rules forbid it"}));
    let review = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, "allowed": denial.is_none(), "status": status},
    });
    ([(CONTENT_TYPE, "application/json")], review.to_string()).into_response()
}

/// Counts a request until it is answered, or its handler is dropped because the API server hung up.
struct OpenRequest<'a>(&'a Mutex<Open>);

impl<'a> OpenRequest<'a> {
    fn new(counts: &'a Mutex<Open>) -> Self {
        let mut open = counts.lock();
        open.now += 1;
        open.most = open.most.max(open.now);
        Self(counts)
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.0.lock().now -= 1;
    }
}

struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: FuturesUnordered<Accept<TcpStream>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, _) = Listener::accept(&mut self.tcp) => {
                    let _ = stream.set_nodelay(true);
                    self.handshakes.push(self.acceptor.accept(stream));
                }
                Some(handshake) = self.handshakes.next() => {
                    if let Ok(stream) = handshake && let Ok(peer) = stream.get_ref().0.peer_addr() {
                        return (stream, peer);
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}
