//! An HTTPS proxy in front of the real API server, which breaks what it is told to and records what passes.
//!
//! ```text
//! let proxy = plane.proxy();
//! let kubeconfig = plane.kubeconfig_via(&proxy, SCHEDULER);
//! let lost = proxy.inject(Requests::bindings().times(1), Fault::LoseReply);
//! lost.wait_hits(1);
//! proxy.break_watches("/pods", Break::Expire);
//! ```
//!
//! It speaks HTTP/1.1 and HTTP/2. It ends TLS, so tokens pass through it and client certificates don't.

mod forward;
mod rules;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

pub use rules::{Break, Fault, Requests, Rule};

use crate::client::Client;
use crate::https::{Endpoint, RUNTIME, crypto, lock};
use crate::pki::Authority;
use crate::wait::wait_for;

/// Requests after this many pass unrecorded, and reading the record then fails.
const MAX_RECORDS: usize = 500_000;

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Record {
    pub at: Instant,
    /// Connections are numbered as they are accepted.
    pub connection: usize,
    pub method: String,
    /// Without the query.
    pub path: String,
    pub query: String,
    pub body: String,
    pub authorization: String,
    /// What the API server answered, or the proxy in its place. `None` until then.
    pub status: Option<u16>,
    /// Whether a rule took it.
    pub faulted: bool,
}

impl Record {
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }
}

struct Shared {
    upstream: Endpoint,
    rules: Mutex<Vec<Rule>>,
    records: Mutex<Vec<Record>>,
    /// The path of each open watch, and the way to break it.
    watches: Mutex<Vec<(String, oneshot::Sender<Break>)>>,
}

/// Closes its port and every connection on drop.
pub struct Proxy {
    port: u16,
    authority_pem: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Proxy {
    pub(crate) fn start(upstream_port: u16, authority: &Authority) -> Result<Self> {
        let identity = authority.server();
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let mut tls = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        listener.set_nonblocking(true)?;
        let _runtime = RUNTIME.enter();
        let shared = Arc::new(Shared {
            upstream: Endpoint::trusting(upstream_port, authority.certificate())?,
            rules: Mutex::default(),
            records: Mutex::default(),
            watches: Mutex::default(),
        });
        let server = tokio::spawn(accept(listener.try_into()?, Arc::new(tls).into(), shared.clone()));
        Ok(Self { port, authority_pem: authority.certificate().to_owned(), shared, server })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// A client whose requests pass through the proxy.
    pub fn client(&self, token: &str) -> Client {
        Client::new(Endpoint::trusting(self.port, &self.authority_pem).expect("it was trusted at the start"), token)
    }

    /// Adds a rule, in force until it is spent or lifted. Of the rules that match a request, the oldest takes it.
    pub fn inject(&self, requests: Requests, fault: Fault) -> Rule {
        let rule = Rule::new(requests, fault);
        lock(&self.shared.rules).push(rule.clone());
        rule
    }

    /// Lifts every rule.
    pub fn heal(&self) {
        lock(&self.shared.rules).drain(..).for_each(|rule| rule.lift());
    }

    /// Breaks the open watches whose path ends with `suffix`, after waiting for there to be one. Later watches are
    /// sound.
    #[track_caller]
    pub fn break_watches(&self, suffix: &str, how: Break) {
        wait_for(&format!("an open watch of {suffix}"), || {
            let mut watches = lock(&self.shared.watches);
            let chosen = watches.extract_if(.., |(path, _)| path.ends_with(suffix));
            match chosen.filter_map(|(_, breaker)| breaker.send(how).ok()).count() {
                0 => Err(format!("{:?}", watches.iter().map(|(path, _)| path).collect::<Vec<_>>())),
                _ => Ok(()),
            }
        });
    }

    /// The requests so far that match, in the order they came. `times` and `after` play no part.
    #[track_caller]
    pub fn seen(&self, requests: &Requests) -> Vec<Record> {
        let records = lock(&self.shared.records);
        assert!(records.len() < MAX_RECORDS, "the proxy's record is full");
        records.iter().filter(|record| requests.include(record)).cloned().collect()
    }

    /// Waits until at least `count` matching requests have come, and returns them.
    #[track_caller]
    pub fn wait_seen(&self, requests: &Requests, count: usize) -> Vec<Record> {
        wait_for(&format!("{count} of {requests:?}"), || match self.seen(requests) {
            seen if seen.len() >= count => Ok(seen),
            seen => Err(format!("{} of them", seen.len())),
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
        self.heal();
    }
}

async fn accept(listener: tokio::net::TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    for number in 0.. {
        if let Ok((tcp, _)) = listener.accept().await {
            connections.spawn(serve(tcp, number, tls.clone(), shared.clone()));
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(tcp: TcpStream, number: usize, tls: TlsAcceptor, shared: Arc<Shared>) -> Result<()> {
    tcp.set_nodelay(true)?;
    let stream = tls.accept(tcp).await?;
    // In a task of its own, so that a held request still arrives, late, when its sender has died.
    let service = service_fn(move |request| {
        let handling = tokio::spawn(forward::handle(shared.clone(), number, request));
        async move { handling.await? }
    });
    if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await?;
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?;
    }
    Ok(())
}
