//! The HTTPS endpoints.

mod access;
mod tls;

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use saihai_objects::parse_duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use self::access::{Gate, User};
use self::tls::Certificates;
use crate::parse_bool;

const MAX_CONNECTIONS: usize = 256;
/// For a handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(30);
const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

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
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// Where the self-signed certificate is kept
    #[arg(long, value_name = "FOLDER")]
    cert_dir: Option<PathBuf>,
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
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    authentication_token_webhook_cache_ttl: Duration,
    /// The cluster to ask about permissions; empty for the pod's own. Without one, only the open paths are served
    #[arg(long, value_name = "FILE")]
    authorization_kubeconfig: Option<String>,
    /// The paths that are open to all; a trailing * matches any rest
    #[arg(long, value_name = "PATHS", value_delimiter = ',', default_value = "/healthz,/readyz,/livez")]
    authorization_always_allow_paths: Vec<String>,
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    authorization_webhook_cache_authorized_ttl: Duration,
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

/// Makes a page's body.
pub type Page = Box<dyn Fn() -> Pin<Box<dyn Future<Output = String> + Send>> + Send + Sync>;

pub(crate) struct Site {
    pub registry: Registry,
    pub pages: Vec<(&'static str, Page)>,
    pub is_ready: Arc<AtomicBool>,
}

pub(crate) struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    site: Site,
    gate: Gate,
    certificates: Certificates,
}

impl Server {
    /// `None` if the port is 0.
    pub async fn bind(args: ServingArgs, default_port: u16, site: Site) -> Result<Option<Self>, String> {
        let address = std::net::SocketAddr::new(args.bind_address, args.secure_port.unwrap_or(default_port));
        if address.port() == 0 {
            return Ok(None);
        }
        let gate = Gate::new(&args).await?;
        let certificates = Certificates::new(args, gate.authenticator().cloned()).await?;
        let listener =
            TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))?;
        tracing::info!(%address, "Serving HTTPS");
        Ok(Some(Self { listener, shared: Arc::new(Shared { site, gate, certificates }) }))
    }

    pub async fn run(self) {
        let (places, shared) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), self.shared.clone());
        tokio::spawn(async move { shared.certificates.keep_fresh().await });
        while let Ok(place) = places.clone().acquire_owned().await {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    let shared = self.shared.clone();
                    tokio::spawn(async move { drop((shared.serve(stream).await, place)) });
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Shared {
    async fn serve(&self, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let stream = tokio::time::timeout(PATIENCE, self.certificates.acceptor().accept(stream)).await.ok()?.ok()?;
        let user = stream.get_ref().1.peer_certificates().and_then(|chain| User::of_certificate(chain.first()?));
        let service = hyper::service::service_fn(|request| self.respond(request, user.as_ref()));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .serve_connection(TokioIo::new(stream), service)
            .await
            .ok()
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        user: Option<&User>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, _) = request.into_parts();
        let (path, site) = (head.uri.path(), &self.site);
        let (status, body) = match (self.gate.admit(&head, user).await, path) {
            (Err(refusal), _) => refusal,
            (_, "/readyz") if !site.is_ready.load(Ordering::Relaxed) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "[-]informer-sync failed\nreadyz check failed\n".into())
            }
            // A leader that can't renew exits, so there is no unhealthy state left to report.
            (_, "/healthz" | "/livez" | "/readyz") => (StatusCode::OK, "ok".into()),
            (_, "/metrics") => {
                let mut text = String::new();
                _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &site.registry);
                (StatusCode::OK, text)
            }
            _ => match site.pages.iter().find(|(known, _)| *known == path) {
                Some((_, page)) => (StatusCode::OK, page().await),
                None => (StatusCode::NOT_FOUND, "404 page not found\n".into()),
            },
        };
        let content_type = if body.starts_with('{') { "application/json" } else { METRICS_TYPE };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
        Ok(response)
    }
}
