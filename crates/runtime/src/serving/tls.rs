//! The serving certificate and the client authority, read again as they are rotated.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig, SupportedCipherSuite};
use saihai_client::{Client, Request};
use serde_json::Value;
use tokio_rustls::TlsAcceptor;

use super::ServingArgs;

const CLUSTER_AUTHORITY: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const RELOAD_PERIOD: Duration = Duration::from_secs(2);
const RELOADS_PER_LOOKUP: u32 = 30;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// In PEM: the chain, its key, and the client authority.
type Material = [Vec<u8>; 3];

pub struct Certificates {
    args: ServingArgs,
    lookup: Option<Client>,
    current: Mutex<(Material, Arc<ServerConfig>)>,
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

impl Certificates {
    pub async fn new(mut args: ServingArgs, cluster: Option<Client>) -> Result<Self, String> {
        let lookup = cluster.filter(|_| args.client_ca_file.is_none() && !args.authentication_skip_lookup);
        let build = async {
            let mut material = Material::default();
            if args.tls_cert_file.is_none() {
                [material[0], material[1]] = self_signed(&mut args)?;
            }
            if let Some(client) = lookup.as_ref().filter(|_| !args.authentication_tolerate_lookup_failure) {
                material[2] = cluster_authority(client).await?;
            }
            read_files(&args, &mut material)?;
            Ok::<_, Failure>((configure(&args, &material)?, material))
        };
        let (config, material) = build.await.map_err(|error| format!("cannot set up HTTPS: {error}"))?;
        Ok(Self { args, lookup, current: Mutex::new((material, config)) })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).1.clone().into()
    }

    pub async fn keep_fresh(&self) {
        let current = || self.current.lock().unwrap_or_else(PoisonError::into_inner);
        for round in (0..RELOADS_PER_LOOKUP).cycle() {
            let mut material = current().0.clone();
            if let Some(client) = self.lookup.as_ref().filter(|_| round == 0) {
                match cluster_authority(client).await {
                    Ok(authority) => material[2] = authority,
                    Err(error) => tracing::debug!(%error, "Cannot look up the cluster's client authority"),
                }
            }
            // Half-written files fail here, and are tried again.
            let is_new = read_files(&self.args, &mut material).is_ok() && material != current().0;
            if let Some(Ok(config)) = is_new.then(|| configure(&self.args, &material)) {
                *current() = (material, config);
            }
            tokio::time::sleep(RELOAD_PERIOD).await;
        }
    }
}

async fn cluster_authority(client: &Client) -> Result<Vec<u8>, Failure> {
    let map: Value = client.json(Request::get(CLUSTER_AUTHORITY)).await?;
    Ok(map["data"]["client-ca-file"].as_str().unwrap_or_default().into())
}

fn read_files(args: &ServingArgs, material: &mut Material) -> Result<(), Failure> {
    let paths = [&args.tls_cert_file, &args.tls_private_key_file, &args.client_ca_file];
    for (path, bytes) in paths.into_iter().zip(material) {
        if let Some(path) = path {
            *bytes = read(path)?;
        }
    }
    Ok(())
}

/// With a folder for it, one that is there already is used, and a new one is saved.
fn self_signed(args: &mut ServingArgs) -> Result<[Vec<u8>; 2], Failure> {
    let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
    let pair = [made.cert.pem().into_bytes(), made.signing_key.serialize_pem().into_bytes()];
    if let Some(folder) = args.cert_dir.clone().filter(|folder| !folder.as_os_str().is_empty()) {
        let paths: [PathBuf; 2] = ["kube-scheduler.crt", "kube-scheduler.key"].map(|name| folder.join(name));
        if !paths.iter().all(|path| path.exists()) {
            std::fs::create_dir_all(&folder)?;
            for (path, bytes) in paths.iter().zip(&pair) {
                std::fs::OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(path)?
                    .write_all(bytes)?;
            }
        }
        [args.tls_cert_file, args.tls_private_key_file] = paths.map(Some);
    }
    Ok(pair)
}

fn configure(args: &ServingArgs, [chain, key, authority]: &Material) -> Result<Arc<ServerConfig>, Failure> {
    let mut provider = Arc::unwrap_or_clone(crate::crypto());
    let is_allowed = |suite: &SupportedCipherSuite| {
        let name = suite.suite().as_str().unwrap_or_default();
        // As in Go, the suites of TLS 1.3 are not up for choice.
        let is_named = |allowed: &String| name == allowed || name.strip_suffix("_SHA256") == Some(allowed);
        suite.tls13().is_some() || args.tls_cipher_suites.is_empty() || args.tls_cipher_suites.iter().any(is_named)
    };
    provider.cipher_suites.retain(is_allowed);
    let provider = Arc::new(provider);
    let versions =
        if args.tls_min_version.as_deref() == Some("VersionTLS13") { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority).flatten());
    let builder = match roots.is_empty() {
        true if args.client_ca_file.is_some() => return Err("--client-ca-file holds no certificate".into()),
        true => builder.with_no_client_auth(),
        false => builder.with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).allow_unauthenticated().build()?,
        ),
    };
    Ok(Arc::new(builder.with_single_cert(
        CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?,
        PrivateKeyDer::from_pem_slice(key)?,
    )?))
}
