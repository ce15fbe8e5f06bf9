//! HTTP/1.1 connections and their pool.
//!
//! A connection has no task of its own: whoever uses it drives it. That saves two task switches a request, puts a
//! write on the wire in the same poll as the check of the fence, and makes dropping a request close its socket.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Uri;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cluster::host_and_port;
use crate::credentials::Identity;
use crate::{Cluster, ConfigError, Error, lock};

const MAX_IDLE_CONNECTIONS: usize = 160;
/// Shorter than the idle timeout of common load balancers, some of which drop connections without a word.
const MAX_IDLE_TIME: Duration = Duration::from_secs(50);
const MAX_READ_BUFFER_BYTES: usize = 64 << 10;
const MAX_PROXY_REPLY_BYTES: usize = 8 << 10;

pub(crate) type HttpRequest = http::Request<Full<Bytes>>;
type Driver = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Moves the bytes. `None` once the connection has ended.
    driver: Option<Driver>,
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl Connection {
    async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        identity: &Identity,
    ) -> io::Result<Self> {
        // Without `writev`, head and body share one buffer: one TLS record and one system call.
        let mut builder = http1::Builder::new();
        builder.writev(false).max_buf_size(MAX_READ_BUFFER_BYTES);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Some(Box::pin(driver)), tls: identity.tls.clone() })
    }

    pub async fn send(&mut self, request: HttpRequest) -> Result<http::Response<Incoming>, TrySendError<HttpRequest>> {
        let response = self.sender.try_send_request(request);
        self.drive(response).await
    }

    /// The next piece of a reply's body, or `None` at its end.
    pub async fn read(&mut self, body: &mut Incoming) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.drive(body.frame()).await {
            if let Ok(data) = frame.map_err(Error::broken)?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    async fn drive<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.poll_driver(cx);
            future.as_mut().poll(cx)
        })
        .await
    }

    fn poll_driver(&mut self, cx: &mut Context<'_>) {
        // hyper hands the driver's error to the request or body that it concerns.
        if self.driver.as_mut().is_some_and(|driver| driver.as_mut().poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    /// Notices a close by the server while the connection lay idle. Costs no system call if nothing arrived.
    fn is_usable(&mut self, identity: &Identity) -> bool {
        self.poll_driver(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some()
            && self.sender.is_ready()
            && self.tls.as_ref().map(Arc::as_ptr) == identity.tls.as_ref().map(Arc::as_ptr)
    }
}

/// Idle connections, the most recently used last.
#[derive(Default)]
pub(crate) struct Pool(Mutex<VecDeque<(Connection, Instant)>>);

impl Pool {
    pub fn take(&self, identity: &Identity, now: Instant) -> Option<Connection> {
        let mut idle = lock(&self.0);
        while idle.front().is_some_and(|(_, since)| now.saturating_duration_since(*since) > MAX_IDLE_TIME) {
            idle.pop_front();
        }
        while let Some((mut connection, _)) = idle.pop_back() {
            if connection.is_usable(identity) {
                return Some(connection);
            }
        }
        None
    }

    pub fn put(&self, connection: Connection) {
        let mut idle = lock(&self.0);
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push_back((connection, Instant::now()));
        }
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Makes connections to one API server.
pub(crate) struct Dialer {
    server: (String, u16),
    server_name: ServerName<'static>,
    proxy: Option<(String, u16)>,
}

impl Dialer {
    pub fn new(cluster: &Cluster) -> Result<Self, ConfigError> {
        let config = &cluster.config;
        let server = address(&config.cluster_url)
            .ok_or_else(|| ConfigError(format!("{} is not an http or https URL", cluster.server())))?;
        let name = config.tls_server_name.as_ref().unwrap_or(&server.0);
        let server_name = ServerName::try_from(name.clone())
            .map_err(|_| ConfigError(format!("{name:?} is not a valid server name")))?;
        let proxy = config.proxy_url.as_ref().map(|url| {
            let has_user = url.authority().is_some_and(|authority| authority.as_str() != host_and_port(url));
            address(url).filter(|_| url.scheme_str() == Some("http") && !has_user).ok_or_else(|| {
                ConfigError("proxy-url: only http:// proxies without a password are supported".to_owned())
            })
        });
        Ok(Self { server, server_name, proxy: proxy.transpose()? })
    }

    pub async fn dial(&self, identity: &Identity) -> io::Result<Connection> {
        let (host, port) = self.proxy.as_ref().unwrap_or(&self.server);
        let mut stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        if self.proxy.is_some() {
            self.tunnel(&mut stream).await?;
        }
        match &identity.tls {
            Some(tls) => {
                let connector = tokio_rustls::TlsConnector::from(Arc::clone(tls));
                Connection::handshake(connector.connect(self.server_name.clone(), stream).await?, identity).await
            }
            None => Connection::handshake(stream, identity).await,
        }
    }

    async fn tunnel(&self, stream: &mut TcpStream) -> io::Result<()> {
        let (host, port) = &self.server;
        let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes()).await?;
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_PROXY_REPLY_BYTES {
            reply.push(stream.read_u8().await?);
        }
        let reply = String::from_utf8_lossy(&reply);
        match reply.split_whitespace().nth(1) {
            Some("200") => Ok(()),
            _ => Err(io::Error::other(format!("the proxy answered {:?}", reply.lines().next().unwrap_or_default()))),
        }
    }
}

fn address(url: &Uri) -> Option<(String, u16)> {
    let default_port = match url.scheme_str()? {
        "https" => 443,
        "http" => 80,
        _ => return None,
    };
    Some((url.host()?.trim_matches(['[', ']']).to_owned(), url.port_u16().unwrap_or(default_port)))
}
