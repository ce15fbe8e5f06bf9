//! One extender's server.

use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use saihai_config::Extender;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const MAX_REPLY_BYTES: usize = 256 << 20;
const MAX_IDLE_CONNECTIONS: usize = 16;
const SYSTEM_ROOTS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Connection = SendRequest<Full<Bytes>>;

pub struct Endpoint {
    pub config: Extender,
    uri: Uri,
    tls: Option<tokio_rustls::TlsConnector>,
    idle: Mutex<Vec<Connection>>,
}

impl Endpoint {
    pub fn new(config: &Extender) -> Result<Self, String> {
        let build = || -> Result<Self, Failure> {
            let uri: Uri = config.url_prefix.trim_end_matches('/').parse()?;
            let tls = (uri.scheme_str() == Some("https")).then(|| tls_config(config)).transpose()?;
            Ok(Self { config: config.clone(), uri, tls: tls.map(|tls| Arc::new(tls).into()), idle: Mutex::default() })
        };
        build().map_err(|error| format!("the extender {}: {error}", config.url_prefix))
    }

    pub async fn call(&self, verb: &str, body: String) -> Result<Value, String> {
        let url = format!("{}/{verb}", self.config.url_prefix.trim_end_matches('/'));
        match tokio::time::timeout(self.config.timeout(), self.post(verb, body.into())).await {
            Ok(reply) => reply.map_err(|error| format!("Post {url:?}: {error}")),
            Err(_) => Err(format!("Post {url:?}: context deadline exceeded")),
        }
    }

    async fn post(&self, verb: &str, body: Bytes) -> Result<Value, Failure> {
        let request = || {
            let host = self.uri.authority().map_or("", |authority| authority.as_str());
            let builder =
                Request::post(format!("{}/{verb}", self.uri.path().trim_end_matches('/'))).header("host", host);
            builder.header("content-type", "application/json").body(Full::new(body.clone()))
        };
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut sent = None;
        if let Some(mut connection) = idle.filter(|connection| !connection.is_closed()) {
            // The server may have closed it just now, and then a new one is tried.
            sent = connection.send_request(request()?).await.ok().map(|response| (connection, response));
        }
        let (connection, response) = match sent {
            Some(sent) => sent,
            None => {
                let mut connection = self.connect().await?;
                let response = connection.send_request(request()?).await?;
                (connection, response)
            }
        };
        let status = response.status();
        let reply = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await?.to_bytes();
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        if status != 200 {
            Err(format!("the extender answered with code {}", status.as_u16()).into())
        } else {
            Ok(serde_json::from_slice(&reply)?)
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        async fn start(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Connection, Failure> {
            let (connection, driver) = handshake(TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            Ok(connection)
        }
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream =
            TcpStream::connect((host, self.uri.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 })))
                .await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return start(stream).await };
        let name = Some(self.config.tls_config.server_name.as_str()).filter(|name| !name.is_empty()).unwrap_or(host);
        start(tls.connect(ServerName::try_from(name.to_owned())?, stream).await?).await
    }
}

fn pem(data: &str, file: &str) -> Result<Option<Vec<u8>>, Failure> {
    Ok(match (data, file) {
        ("", "") => None,
        ("", file) => Some(std::fs::read(file).map_err(|error| format!("cannot read {file}: {error}"))?),
        (data, _) => Some(base64::prelude::BASE64_STANDARD.decode(data)?),
    })
}

fn tls_config(Extender { tls_config: tls, enable_https, url_prefix, .. }: &Extender) -> Result<ClientConfig, Failure> {
    let builder =
        ClientConfig::builder_with_provider(saihai_runtime::crypto()).with_safe_default_protocol_versions()?;
    let authority = pem(&tls.ca_data, &tls.ca_file)?;
    let builder = if tls.insecure || (*enable_https && authority.is_none()) {
        tracing::warn!(
            extender = url_prefix,
            "The extender's certificate is not verified, as in kube-scheduler; give tlsConfig.caFile"
        );
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Unverified))
    } else {
        let bundle =
            authority.or_else(|| SYSTEM_ROOTS.iter().find_map(|path| std::fs::read(path).ok())).unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
        builder.with_root_certificates(roots)
    };
    Ok(match pem(&tls.cert_data, &tls.cert_file)?.zip(pem(&tls.key_data, &tls.key_file)?) {
        Some((chain, key)) => builder.with_client_auth_cert(
            CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?,
            PrivateKeyDer::from_pem_slice(&key)?,
        )?,
        None => builder.with_no_client_auth(),
    })
}

#[derive(Debug)]
struct Unverified;

impl ServerCertVerifier for Unverified {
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
        saihai_runtime::crypto().signature_verification_algorithms.supported_schemes()
    }
}
