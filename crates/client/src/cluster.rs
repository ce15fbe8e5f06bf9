//! Where the API server is, and who we are to it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use http::Uri;
use kube_client::Config;
use kube_client::config::AuthInfo;

use crate::kubeconfig::{self, Location, Overrides};
use crate::proxy::Proxy;
use crate::tls::{KeyPair, Pem};
use crate::{ConfigError, InvalidServerUrl, KubeconfigProblem};

/// An API server's address with the credentials to use there.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) url: Uri,
    pub(crate) namespace: String,
    pub(crate) proxy: Option<Proxy>,
    /// Without one, the system's authorities are trusted.
    pub(crate) authority: Option<Pem>,
    pub(crate) tls_server_name: Option<String>,
    pub(crate) skips_tls_verification: bool,
    pub(crate) client_certificate: Option<KeyPair<Pem>>,
    /// All that goes into headers, and the credential plugin.
    pub(crate) user: AuthInfo,
}

impl Cluster {
    /// For controllers, which write: the given kubeconfig, the given server, or else the pod's own service account.
    /// `$KUBECONFIG` and `~/.kube/config` are never consulted, so the cluster is always one that somebody named.
    pub fn explicit(kubeconfig: Option<&Path>, master: Option<&str>) -> Result<Self, ConfigError> {
        let master = master.filter(|master| !master.is_empty());
        match (kubeconfig.filter(|path| !path.as_os_str().is_empty()), master) {
            (Some(path), server) => Self::from_files(&Location::Flag(path.into()), Overrides { context: None, server }),
            (None, Some(master)) => {
                let url = server_url(master, "http")?;
                Ok(Self { proxy: Proxy::from_environment(&url)?, ..Self::anonymous(url) })
            }
            (None, None) => {
                if std::env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty()) {
                    tracing::warn!("As in kube-scheduler, $KUBECONFIG is ignored; name the file with --kubeconfig");
                }
                Self::in_cluster()
            }
        }
    }

    /// The service account of the pod that we run in. The environment's proxy is for the world outside, and is not used.
    pub fn in_cluster() -> Result<Self, ConfigError> {
        let config = Config::incluster().map_err(|error| ConfigError::NoCluster(error.into()))?;
        Ok(Self {
            namespace: config.default_namespace,
            authority: config.root_cert_file.map(Pem::File),
            user: config.auth_info,
            ..Self::anonymous(config.cluster_url)
        })
    }

    /// As kubectl chooses: the given kubeconfig, else `$KUBECONFIG`, else `~/.kube/config`; and there the given context,
    /// else the current one. The pod's service account is used only if there is none of these.
    pub fn from_context(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, ConfigError> {
        let location = Location::choose(kubeconfig, std::env::var_os("KUBECONFIG"), std::env::home_dir());
        Self::from_location(&location, context, Self::in_cluster)
    }

    pub(crate) fn from_location(
        location: &Location,
        context: Option<&str>,
        in_cluster: impl FnOnce() -> Result<Self, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let context = context.filter(|name| !name.is_empty());
        let from_files = Self::from_files(location, Overrides { context, server: None });
        let is_nothing_named = context.is_none() && matches!(location, Location::Home(path) if !path.exists());
        if is_nothing_named { in_cluster().or(from_files) } else { from_files }
    }

    fn from_files(location: &Location, overrides: Overrides<'_>) -> Result<Self, ConfigError> {
        let cluster = location.read().and_then(|file| kubeconfig::resolve(file, overrides));
        cluster.map_err(|problem| match location {
            Location::Flag(path) => ConfigError::NamedKubeconfig { path: path.clone(), problem },
            Location::List(_) | Location::Home(_) => ConfigError::DefaultKubeconfig(problem),
        })
    }

    /// From a kubeconfig that was put together in memory.
    pub fn from_kubeconfig(kubeconfig: serde_json::Value) -> Result<Self, ConfigError> {
        serde_json::from_value(kubeconfig)
            .map_err(|error| KubeconfigProblem::WrongShape(error.into()))
            .and_then(|file| kubeconfig::resolve(file, Overrides::default()))
            .map_err(ConfigError::KubeconfigInMemory)
    }

    /// A server that is not Kubernetes's, reached through the same proxies and TLS. `user` is as in a kubeconfig.
    pub fn of_other_server(url: &str, authority: Option<&Path>, user: &serde_json::Value) -> Result<Self, ConfigError> {
        Self::from_kubeconfig(serde_json::json!({
            "current-context": "other",
            "contexts": [{"name": "other", "context": {"cluster": "other", "user": "other"}}],
            "clusters": [{"name": "other", "cluster": {"server": url, "certificate-authority": authority}}],
            "users": [{"name": "other", "user": user}],
        }))
    }

    fn anonymous(url: Uri) -> Self {
        Self {
            url,
            namespace: "default".into(),
            proxy: None,
            authority: None,
            tls_server_name: None,
            skips_tls_verification: false,
            client_certificate: None,
            user: AuthInfo::default(),
        }
    }

    /// The server's URL, without any user name or password.
    pub fn server(&self) -> String {
        let scheme = self.url.scheme_str().unwrap_or("https");
        format!("{scheme}://{}{}", host_and_port(&self.url), self.url.path().trim_end_matches('/'))
    }

    /// The namespace of the context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn is_https(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// The proxy, if it is sent the requests themselves. As in Go, an HTTP proxy is asked for a tunnel only for TLS.
    pub(crate) fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| proxy.speaks_http() && !self.is_https())
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.server()).finish()
    }
}

pub(crate) fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

pub(crate) fn server_url(text: &str, default_scheme: &str) -> Result<Uri, InvalidServerUrl> {
    let url = if text.contains("://") { text.parse() } else { format!("{default_scheme}://{text}").parse() };
    url.map_err(|error| InvalidServerUrl(Arc::new(error)))
}
