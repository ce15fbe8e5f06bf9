//! The HTTPS endpoints.

mod access;
mod tls;
mod user;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use saihai_client::ConfigError;
use saihai_objects::parse_duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use self::access::AccessControl;
use self::tls::Certificates;
pub use self::tls::TlsError;
use self::user::User;
use crate::health::Health;
use crate::metrics::{self, ProbeMetrics};
use crate::parse_bool;

const MAX_CONNECTIONS: usize = 256;
/// How long a client may take for its handshake, and for each request's head.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails when file descriptors run out, and trying again at once would spin.
const ACCEPT_RETRY_PERIOD: Duration = Duration::from_millis(100);
const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Why the endpoints cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum ServingError {
    /// The kubeconfig for authentication or authorization cannot be used.
    #[error(transparent)]
    Client(#[from] ConfigError),
    #[error("cannot set up HTTPS: {0}")]
    Tls(TlsError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct ServingArgs {
    /// The address to serve probes and metrics on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The HTTPS port, or 0 for none [default: 10259 for the scheduler, 10260 for the fleet controller]
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,
    /// The serving certificate; without one it is self-signed
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The private key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// Where the self-signed certificate is kept
    #[arg(long, value_name = "FOLDER")]
    cert_dir: Option<PathBuf>,
    /// The oldest version of TLS to accept; nothing below 1.2 is ever accepted
    #[arg(long, value_name = "VERSION", value_parser = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    tls_min_version: Option<String>,
    /// The cipher suites to allow under TLS 1.2
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tls_cipher_suites: Vec<String>,
    /// Accept client certificates from this authority; by default from the cluster's
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// The cluster to ask about tokens; empty for the pod's own. Without one, every token is anonymous
    #[arg(long, value_name = "FILE")]
    authentication_kubeconfig: Option<String>,
    /// Don't look up the cluster's client authority
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", value_parser = parse_bool, action = clap::ArgAction::Set)]
    authentication_skip_lookup: bool,
    /// Start even if that lookup fails
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "true", value_parser = parse_bool, action = clap::ArgAction::Set)]
    authentication_tolerate_lookup_failure: bool,
    /// How long to remember whose a token is
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    authentication_token_webhook_cache_ttl: Duration,
    /// The cluster to ask about permissions; empty for the pod's own. Without one, only the open paths are served
    #[arg(long, value_name = "FILE")]
    authorization_kubeconfig: Option<String>,
    /// The paths that are open to all; a trailing * matches any rest
    #[arg(long, value_name = "PATHS", value_delimiter = ',', default_value = "/healthz,/readyz,/livez")]
    authorization_always_allow_paths: Vec<String>,
    /// How long to remember that a request is allowed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    authorization_webhook_cache_authorized_ttl: Duration,
    /// How long to remember that a request is refused
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

/// Makes a page's body.
pub type Page = Box<dyn Fn() -> Pin<Box<dyn Future<Output = String> + Send>> + Send + Sync>;

/// What there is to serve.
pub(crate) struct Site {
    pub registry: Registry,
    pub pages: Vec<(&'static str, Page)>,
    pub health: Health,
}

pub(crate) struct Server {
    listener: TcpListener,
    handler: Arc<Handler>,
}

/// What all connections share.
struct Handler {
    site: Site,
    probes: ProbeMetrics,
    access: AccessControl,
    certificates: Certificates,
}

impl Server {
    /// `None` if the port is 0.
    pub async fn bind(args: ServingArgs, default_port: u16, mut site: Site) -> Result<Option<Self>, ServingError> {
        let address = SocketAddr::new(args.bind_address, args.secure_port.unwrap_or(default_port));
        if address.port() == 0 {
            return Ok(None);
        }
        let access = AccessControl::new(&args).await?;
        let certificates = Certificates::new(args, access.authenticator().cloned()).await.map_err(ServingError::Tls)?;
        let listener = TcpListener::bind(address).await.map_err(|cause| ServingError::Listen { address, cause })?;
        tracing::info!(%address, "Serving HTTPS");
        metrics::register_standard(&mut site.registry);
        let handler = Handler { site, probes: ProbeMetrics::new(), access, certificates };
        Ok(Some(Self { listener, handler: Arc::new(handler) }))
    }

    pub async fn run(self) {
        let handler = self.handler.clone();
        tokio::spawn(async move { handler.certificates.keep_fresh().await });

        let connection_slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = connection_slots.clone().acquire_owned().await {
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY_PERIOD).await;
                continue;
            };
            let handler = self.handler.clone();
            tokio::spawn(async move {
                let _held_until_closed = slot;
                // Failures are not logged: every port scan and TCP probe would cause one.
                _ = handler.serve(stream).await;
            });
        }
    }
}

impl Handler {
    async fn serve(&self, stream: TcpStream) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let stream = tokio::time::timeout(CLIENT_TIMEOUT, self.certificates.acceptor().accept(stream)).await??;
        let (_, session) = stream.get_ref();
        let user = session.peer_certificates().and_then(|chain| User::of_certificate(chain.first()?));
        let service = hyper::service::service_fn(|request| self.respond(request, user.as_ref()));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT);
        builder.serve_connection(TokioIo::new(stream), service).await.map_err(std::io::Error::other)
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        certified_user: Option<&User>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, _) = request.into_parts();
        let (status, body) = match self.access.check(&head, certified_user).await {
            Ok(()) => self.page(head.uri.path()).await,
            Err(refusal) => (refusal.code(), refusal.to_status().to_string()),
        };
        let content_type = if body.starts_with('{') { "application/json" } else { METRICS_TYPE };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
        Ok(response)
    }

    async fn page(&self, path: &str) -> (StatusCode, String) {
        if path == "/metrics/slis" {
            return (StatusCode::OK, self.probes.page());
        }
        let (status, body) = self.site.page(path).await;
        self.probes.record(path, status.is_success());
        (status, body)
    }
}

impl Site {
    async fn page(&self, path: &str) -> (StatusCode, String) {
        match path {
            "/readyz" if !self.health.is_ready() => {
                (StatusCode::INTERNAL_SERVER_ERROR, "[-]informer-sync failed\nreadyz check failed\n".into())
            }
            "/healthz" | "/livez" if !self.health.is_live() => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("[-]work failed\n{} check failed\n", &path[1..]))
            }
            "/healthz" | "/livez" | "/readyz" => (StatusCode::OK, "ok".into()),
            "/metrics" => (StatusCode::OK, metrics::to_text(&self.registry)),
            _ => match self.pages.iter().find(|(known, _)| *known == path) {
                Some((_, page)) => (StatusCode::OK, page().await),
                None => (StatusCode::NOT_FOUND, "404 page not found\n".into()),
            },
        }
    }
}
