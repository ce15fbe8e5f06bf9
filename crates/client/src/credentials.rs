//! Credentials, kept fresh off the path of requests.
//!
//! A request only clones a ready-made header map. Files and credential plugins are looked at again in the background
//! every few seconds, and at once when the server answers 401.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use kube_client::Config;
use kube_client::client::{AuthError, Body, ConfigExt};
use tower::util::BoxService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::cluster::host_and_port;
use crate::{ConfigError, lock};

const REFRESH_PERIOD: Duration = Duration::from_secs(10);
/// A burst of 401s causes one reload, not one each.
const MIN_RELOAD_PERIOD: Duration = Duration::from_secs(1);
const AGENT: &str = concat!("saihai/", env!("CARGO_PKG_VERSION"));

/// What a request needs. It has no `Debug`, since the headers hold the token.
pub(crate) struct Identity {
    pub headers: HeaderMap,
    /// Replaced when the client certificate may have changed. Connections made with another one are not reused.
    pub tls: Option<Arc<rustls::ClientConfig>>,
}

pub(crate) struct Credentials {
    config: Config,
    current: Mutex<(Arc<Identity>, Instant)>,
    source: tokio::sync::Mutex<Source>,
}

impl Credentials {
    pub async fn load(config: Config) -> Result<Self, ConfigError> {
        let mut source = Source::load(config.clone()).await?;
        let current = Mutex::new((Arc::new(source.identity().await?), Instant::now()));
        Ok(Self { config, current, source: tokio::sync::Mutex::new(source) })
    }

    pub fn identity(self: &Arc<Self>, now: Instant) -> Arc<Identity> {
        let (identity, checked) = &mut *lock(&self.current);
        if now.saturating_duration_since(*checked) > REFRESH_PERIOD {
            *checked = now;
            let credentials = Arc::clone(self);
            tokio::spawn(async move {
                // If a refresh is already under way, perhaps stuck in a plugin, another would only queue up.
                if let Ok(mut source) = credentials.source.try_lock() {
                    let files_changed = read_files(&credentials.config) != source.files;
                    credentials.refresh(&mut source, files_changed).await;
                }
            });
        }
        Arc::clone(identity)
    }

    /// Loads the credentials anew after a 401, and says whether there are others to try than `rejected`.
    pub async fn replace(&self, rejected: &Arc<Identity>) -> bool {
        let mut source = self.source.lock().await;
        let is_current = || Arc::ptr_eq(&lock(&self.current).0, rejected);
        if is_current() && source.last_rejected.is_none_or(|last| last.elapsed() > MIN_RELOAD_PERIOD) {
            self.refresh(&mut source, true).await;
            source.last_rejected = Some(Instant::now());
        }
        !is_current()
    }

    /// On failure the old credentials stay: a file may be half written, or a plugin's service down.
    async fn refresh(&self, source: &mut Source, reload: bool) {
        let identity = async {
            if reload {
                *source = Source::load(self.config.clone()).await?;
            }
            source.identity().await
        };
        match identity.await {
            Ok(identity) => lock(&self.current).0 = Arc::new(identity),
            Err(error) => tracing::warn!(%error, "Cannot refresh the credentials; keeping the old ones"),
        }
    }
}

/// kube-client's authentication, reduced to a function that returns headers.
struct Source {
    authorize: BoxService<http::Request<Body>, HeaderMap, ConfigError>,
    host: HeaderValue,
    tls: Option<Arc<rustls::ClientConfig>>,
    files: Vec<Option<Vec<u8>>>,
    last_rejected: Option<Instant>,
}

impl Source {
    async fn load(config: Config) -> Result<Self, ConfigError> {
        // Loading runs the credential plugin, if there is one, and waits for it.
        let loaded = tokio::task::spawn_blocking(|| Self::load_blocking(config)).await;
        loaded.unwrap_or_else(|_| Err(ConfigError("cannot load the credentials: they are malformed".to_owned())))
    }

    fn load_blocking(mut config: Config) -> Result<Self, ConfigError> {
        let files = read_files(&config);
        // As in client-go, and unlike in kube-client, the file beats an inline token and may end in a newline.
        if let Some(path) = config.auth_info.token_file.take() {
            let token = std::fs::read_to_string(&path)
                .map_err(|error| ConfigError(format!("cannot read the token file {path}: {error}")))?;
            if HeaderValue::from_str(token.trim()).is_err() || token.trim().is_empty() {
                return Err(ConfigError(format!("the token file {path} does not hold a token")));
            }
            config.auth_info.token = Some(token.trim().into());
        }
        let auth = config.auth_layer().map_err(describe)?;
        if auth.is_some() {
            // The plugin gave a token, so there is no need to run it again for a certificate.
            config.auth_info.exec = None;
        }
        let is_https = config.cluster_url.scheme_str() == Some("https");
        let tls = is_https.then(|| config.rustls_client_config()).transpose().map_err(describe)?.map(Arc::new);
        let authorize = ServiceBuilder::new()
            .option_layer(auth)
            .map_err(|never: Infallible| -> BoxError { match never {} })
            .layer(config.extra_headers_layer().map_err(describe)?)
            .service_fn(|request: http::Request<Body>| std::future::ready(Ok(http::Response::new(request))))
            .map_response(|response| response.into_body().into_parts().0.headers)
            .map_err(|error: BoxError| {
                error.downcast_ref().map_or_else(|| ConfigError("cannot get a token".to_owned()), describe_auth)
            })
            .boxed();
        let host = HeaderValue::from_str(host_and_port(&config.cluster_url))
            .map_err(|_| ConfigError("the API server's address has an invalid host".to_owned()))?;
        Ok(Self { authorize, host, tls, files, last_rejected: None })
    }

    /// Runs the credential plugin only if its token is about to expire.
    async fn identity(&mut self) -> Result<Identity, ConfigError> {
        let mut headers = (&mut self.authorize).oneshot(http::Request::new(Body::empty())).await?;
        headers.insert(HOST, self.host.clone());
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        Ok(Identity { headers, tls: self.tls.clone() })
    }
}

fn read_files(config: &Config) -> Vec<Option<Vec<u8>>> {
    let auth = &config.auth_info;
    let paths = [&auth.token_file, &auth.client_certificate, &auth.client_key];
    paths.into_iter().flatten().map(|path| std::fs::read(path).ok()).collect()
}

fn describe(error: kube_client::Error) -> ConfigError {
    match error {
        kube_client::Error::Auth(error) => describe_auth(&error),
        error => ConfigError(format!("cannot load the credentials: {error}")),
    }
}

/// kube-client's messages quote a plugin's standard output, which is where the token goes.
fn describe_auth(error: &AuthError) -> ConfigError {
    ConfigError(match error {
        AuthError::AuthExecRun { cmd, out } => {
            let said = String::from_utf8_lossy(&out.stderr);
            format!("the credential plugin {cmd} failed ({}) {}", out.status, said.trim()).trim_end().to_owned()
        }
        AuthError::AuthExecParse(_) => "the credential plugin did not print an ExecCredential".to_owned(),
        AuthError::AuthExecStart(error) => format!("cannot start the credential plugin: {error}"),
        error => format!("cannot load the credentials: {error}"),
    })
}
