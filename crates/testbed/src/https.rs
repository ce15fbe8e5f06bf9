//! HTTPS to a loopback port, with a blocking face.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::wait::PATIENCE;

/// Servers close idle connections. Well before they do we stop using one, so that no request races the close.
const LONGEST_IDLE: Duration = Duration::from_secs(20);

/// Runs every connection and proxy of the process.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime starts")
});

/// Unlike `Runtime::block_on`, this may be called from a test that is itself async.
pub(crate) fn block_on<T: Send + 'static>(future: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(tokio::time::timeout(PATIENCE, future).await).is_ok() });
    receiver.recv()?.with_context(|| format!("no answer in {PATIENCE:?}"))?
}

/// A test that panics under a lock has failed already; the others may go on using the data.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("the answer ({}) is not JSON: {error}: {}", self.status, self.body),
        }
    }

    /// The sum of the samples of a Prometheus page that have this name and all these labels; `None` if none has.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")).collect();
        self.body
            .lines()
            .filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' '])))
            .filter(|rest| {
                labels.iter().all(|label| ["{", ","].iter().any(|at| rest.contains(&format!("{at}{label}"))))
            })
            .filter_map(|rest| rest.rsplit_once('}').map_or(rest, |(_, value)| value).split_whitespace().next())
            .filter_map(|value| value.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }
}

/// Gets `path` from a server on loopback, whatever its certificate, as a kubelet's probe does.
pub fn https_get(port: u16, path: &str, token: Option<&str>) -> Result<Response> {
    let config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate))
        .with_no_client_auth();
    let mut request = Request::get(path);
    if let Some(token) = token {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    Endpoint::new(port, config).fetch(request.body(Full::default())?)
}

type Connection = SendRequest<Full<Bytes>>;

/// A server on loopback, and the open connections to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    port: u16,
    tls: TlsConnector,
    idle: Arc<Mutex<Vec<(Connection, Instant)>>>,
}

impl Endpoint {
    fn new(port: u16, config: ClientConfig) -> Self {
        Self { port, tls: Arc::new(config).into(), idle: Arc::default() }
    }

    pub(crate) fn trusting(port: u16, authority_pem: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority_pem.as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        Ok(Self::new(port, builder.with_root_certificates(roots).with_no_client_auth()))
    }

    pub(crate) fn fetch(&self, request: Request<Full<Bytes>>) -> Result<Response> {
        let endpoint = self.clone();
        block_on(async move {
            let (head, body) = endpoint.send(request).await?.into_parts();
            let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
            Ok(Response { status: head.status.as_u16(), headers: head.headers, body })
        })
    }

    pub(crate) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<http::Response<Incoming>> {
        request.headers_mut().insert(header::HOST, format!("127.0.0.1:{}", self.port).try_into()?);
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => self.connect().await.with_context(|| format!("can't connect to port {}", self.port))?,
        };
        let response = connection.send_request(request).await?;
        let idle = self.idle.clone();
        tokio::spawn(async move {
            if connection.ready().await.is_ok() {
                lock(&idle).push((connection, Instant::now()));
            }
        });
        Ok(response)
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = lock(&self.idle);
        idle.retain(|(connection, since)| connection.is_ready() && since.elapsed() < LONGEST_IDLE);
        idle.pop().map(|(connection, _)| connection)
    }

    async fn connect(&self) -> Result<Connection> {
        let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        tcp.set_nodelay(true)?;
        let tls = self.tls.connect(ServerName::from(Ipv4Addr::LOCALHOST), tcp).await?;
        let (connection, driver) = http1::handshake(TokioIo::new(tls)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

/// Cuts a streamed body into lines.
pub(crate) struct Lines {
    body: Incoming,
    buffer: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(body: Incoming) -> Self {
        Self { body, buffer: Vec::new() }
    }

    /// The next line with its line feed, or `None` at the end. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                return Ok(Some(self.buffer.drain(..=end).collect()));
            }
            let Some(frame) = self.body.frame().await else {
                return Ok(Some(std::mem::take(&mut self.buffer)).filter(|rest| !rest.is_empty()));
            };
            if let Ok(data) = frame?.into_data() {
                self.buffer.extend_from_slice(&data);
            }
        }
    }
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_summed_over_the_samples_that_match() {
        let body =
            "# HELP a x\na{result=\"ok\",p=\"1\"} 2\na{p=\"2\",result=\"ok\"} 3 17\na{no_result=\"ok\"} 5\nab 7\n";
        let page = Response { status: 200, headers: HeaderMap::new(), body: body.to_owned() };
        assert_eq!(page.metric("a", &[("result", "ok")]), Some(5.0));
        assert_eq!(page.metric("a", &[]), Some(10.0));
        assert_eq!(page.metric("ab", &[]), Some(7.0));
        assert_eq!(page.metric("a", &[("p", "3")]), None);
    }
}
