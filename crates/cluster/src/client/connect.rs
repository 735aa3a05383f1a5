//! Connections to the API server.
//!
//! kube's own client speaks HTTP/1.1, which takes a connection for each watch and cannot tell a quiet watch from a
//! dead one. Over HTTP/2 a storm's watches share a few connections, and pings expose a hung one within seconds.
//! A connection through a proxy still gets HTTP/1.1, and neither benefit.

use std::{net::Ipv6Addr, path::PathBuf, sync::Arc, time::Duration};

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{ExecConfig, InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::RateLimit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_millis(1500);
const PING_TIMEOUT: Duration = Duration::from_millis(2500);
/// The least number of streams that HTTP/2 servers allow on a connection is 100. More would wait without a word.
const STREAMS_PER_CONNECTION: usize = 90;
/// What the AWS CLI or an SDK would prefer to `AWS_PROFILE`.
const BEFORE_AWS_PROFILE: [&str; 7] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_DEFAULT_PROFILE",
];

/// How to reach the API server.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// Its host and port, as a pod is told them.
    pub service: Option<(String, u16)>,
    /// A client-side limit on requests.
    pub rate_limit: Option<RateLimit>,
    /// The kubeconfig to use, whatever the environment says.
    pub kubeconfig: Option<PathBuf>,
    /// Its context to use, if not the current one.
    pub context: Option<String>,
    /// The `AWS_PROFILE` for the kubeconfig's credential plugin.
    pub aws_profile: Option<String>,
}

/// Why there is no client.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The pod's service account is not mounted.
    #[error("cannot read the pod's service account")]
    InCluster(#[source] InClusterError),
    /// There is no usable kubeconfig.
    #[error("not running in a pod, and cannot use the kubeconfig (KUBECONFIG or ~/.kube/config)")]
    Kubeconfig(#[source] KubeconfigError),
    /// A kubeconfig is malformed, or the one that was asked for is unusable.
    #[error("cannot use the kubeconfig {file}: {why}")]
    UnusableKubeconfig {
        /// Which one.
        file: String,
        /// What is wrong, without any of its text.
        why: String,
    },
    /// The kubeconfig lacks the context that was asked for.
    #[error("the kubeconfig has no context `{0}`: `kubectl config get-contexts` shows those that it has")]
    Context(String),
    /// The server's address is malformed.
    #[error("`{0}` is not a usable address for the API server")]
    Address(String),
    /// The credentials or certificates are unusable.
    #[error("cannot set up the Kubernetes client")]
    Client(#[from] kube::Error),
}

impl Connection {
    /// The pod's own credentials, else the kubeconfig and the name of its context. As with kubectl, a kubeconfig or
    /// context that is asked for comes first, and so does a `KUBECONFIG` that is set.
    pub(crate) async fn config(&self) -> Result<(Config, Option<String>), ConnectError> {
        let explicit = self.is_chosen() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let (mut config, context) = match self.service.as_ref().filter(|_| !explicit) {
            Some((host, port)) => (in_cluster(host, *port)?, None),
            None => self.read_kubeconfig().await?,
        };
        if let (Some(plugin), Some(profile)) = (&mut config.auth_info.exec, &self.aws_profile) {
            set_profile(plugin, profile);
        }
        // kube would retry a budget's refusal for minutes, out of sight.
        config.default_retry = false;
        Ok((config, context))
    }

    fn is_chosen(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    async fn read_kubeconfig(&self) -> Result<(Config, Option<String>), ConnectError> {
        let unusable = |error| self.unusable(error);
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
        if let Some(name) = &self.context
            && file.contexts.iter().all(|context| context.name != *name)
        {
            return Err(ConnectError::Context(name.clone()));
        }
        let context = self.context.clone().or_else(|| file.current_context.clone());
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        Ok((Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?, options.context))
    }

    fn unusable(&self, error: KubeconfigError) -> ConnectError {
        let why = match error {
            // The parser quotes the lines around a fault, and with them any token or key.
            KubeconfigError::Parse(fault) => {
                fault.location().map_or("it is malformed".into(), |at| format!("it is malformed at line {}", at.line()))
            }
            _ if !self.is_chosen() => return ConnectError::Kubeconfig(error),
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            _ => error.to_string(),
        };
        let file = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        ConnectError::UnusableKubeconfig { file: file.unwrap_or_else(|| "(KUBECONFIG or ~/.kube/config)".into()), why }
    }
}

fn in_cluster(host: &str, port: u16) -> Result<Config, ConnectError> {
    let address = if host.parse::<Ipv6Addr>().is_ok() {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let mut config = Config::incluster_dns().map_err(ConnectError::InCluster)?;
    config.cluster_url = address.parse().map_err(|_| ConnectError::Address(address))?;
    Ok(config)
}

fn set_profile(plugin: &mut ExecConfig, profile: &str) {
    // The last entry counts, so this beats a profile that `aws eks update-kubeconfig` has written.
    let variable = [("name", "AWS_PROFILE"), ("value", profile)].map(|(key, text)| (key.to_owned(), text.to_owned()));
    plugin.env.get_or_insert_default().push(variable.into());
    plugin.drop_env.get_or_insert_default().extend(BEFORE_AWS_PROFILE.map(str::to_owned));
}

/// The context and the server, without the parts of a URL that can hold credentials.
pub(super) fn cluster_name(context: Option<&str>, url: &Uri) -> String {
    let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
    let server = format!("{}://{host}{}", url.scheme_str().unwrap_or("https"), url.path().trim_end_matches('/'));
    context.map_or_else(|| server.clone(), |context| format!("{context} ({server})"))
}

/// As many connections as are needed. Each request holds a reference to the client that it uses.
pub(crate) struct Clients {
    config: Config,
    first: Arc<Client>,
    further: Mutex<Vec<Arc<Client>>>,
}

impl Clients {
    pub fn new(config: Config) -> Result<Self, ConnectError> {
        Ok(Self { first: Arc::new(client(&config)?), config, further: Mutex::default() })
    }

    /// A client with room for one more stream.
    pub fn with_room(&self) -> Arc<Client> {
        let mut further = self.further.lock();
        let has_room = |client: &&Arc<Client>| Arc::strong_count(client) <= STREAMS_PER_CONNECTION;
        if let Some(client) = [&self.first].into_iter().chain(&*further).find(has_room) {
            return Arc::clone(client);
        }
        // The same configuration made a client at start. Should it fail now, a crowded connection beats none.
        let Ok(client) = client(&self.config).map(Arc::new) else { return Arc::clone(&self.first) };
        further.push(Arc::clone(&client));
        client
    }
}

/// A client with a connection of its own.
fn client(config: &Config) -> Result<Client, ConnectError> {
    if config.proxy_url.is_some() {
        return Ok(Client::try_from(config.clone())?);
    }
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(|_| ConnectError::Address(name.clone()))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let https = tls.enable_http1().enable_http2().wrap_connector(tcp);
    let connector = tower::service_fn(move |uri: Uri| {
        let handshake = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(uri));
        Box::pin(async { handshake.await? })
    });
    let http: legacy::Client<_, Body> = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace.clone()))
}

#[cfg(test)]
mod tests {
    use super::cluster_name;

    #[test]
    fn a_clusters_name_has_no_credentials() {
        let url = "https://me:s3cret@[::1]:6443/clusters/a?token=s3cret".parse().unwrap();
        assert_eq!(cluster_name(Some("blue"), &url), "blue (https://[::1]:6443/clusters/a)");
        assert_eq!(cluster_name(None, &"https://10.0.0.1".parse().unwrap()), "https://10.0.0.1");
    }
}
