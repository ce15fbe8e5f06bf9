//! Where the API server is, and who we are to it.

use std::fmt;
use std::path::Path;

use http::Uri;
use kube_client::Config;
use kube_client::config::{Kubeconfig, KubeconfigError};

use crate::ConfigError;

/// An API server's address with the credentials to use there.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) config: Config,
}

impl Cluster {
    /// For controllers, which write: the given kubeconfig, the given server, or else the pod's own service account.
    /// `$KUBECONFIG` and `~/.kube/config` are never consulted, so the cluster is always one that somebody named.
    pub fn explicit(kubeconfig: Option<&Path>, master: Option<&str>) -> Result<Self, ConfigError> {
        let master = master.filter(|master| !master.is_empty());
        match (kubeconfig.filter(|path| !path.as_os_str().is_empty()), master) {
            (Some(path), _) => {
                let mut cluster = Self::from_context(Some(path), None)?;
                if let Some(master) = master {
                    cluster.config.cluster_url = server_url(master, "https")?;
                }
                Ok(cluster)
            }
            (None, Some(master)) => Ok(Self { config: Config::new(server_url(master, "http")?) }),
            (None, None) => Self::in_cluster(),
        }
    }

    /// The service account of the pod that we run in.
    pub fn in_cluster() -> Result<Self, ConfigError> {
        Config::incluster().map(|config| Self { config }).map_err(|error| {
            ConfigError(format!(
                "no cluster is named: give a kubeconfig, or run in a pod with a service account ({error})"
            ))
        })
    }

    /// As kubectl chooses: the given kubeconfig, else `$KUBECONFIG`, else `~/.kube/config`, else the pod's service
    /// account; and there the given context, else the current one.
    pub fn from_context(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, ConfigError> {
        let origin = kubeconfig.map_or("the kubeconfig".to_owned(), |path| format!("kubeconfig {}", path.display()));
        let describe = |error| ConfigError(format!("cannot use {origin}: {}", describe_kubeconfig_error(&error)));
        let mut file = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => file,
            Err(error @ (KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)))
                if kubeconfig.is_none() && context.is_none() =>
            {
                return Self::in_cluster().map_err(|_| describe(error));
            }
            Err(error) => return Err(describe(error)),
        };
        if let Some(context) = context {
            file.current_context = Some(context.to_owned());
        }
        let has_own_proxy = has_own_proxy(&file);
        let mut config = Config::try_from(file).map_err(describe)?;
        // kube-client falls back on $HTTPS_PROXY but overlooks $NO_PROXY, which usually lists the API server.
        config.proxy_url = config.proxy_url.filter(|_| has_own_proxy);
        if config.cluster_url.scheme().is_none() {
            config.cluster_url = server_url(&config.cluster_url.to_string(), "https")?;
        }
        Ok(Self { config })
    }

    /// From a kubeconfig that was put together in memory.
    pub fn from_kubeconfig(kubeconfig: serde_json::Value) -> Result<Self, ConfigError> {
        let file: Kubeconfig = serde_json::from_value(kubeconfig).map_err(|error| ConfigError(error.to_string()))?;
        let has_own_proxy = has_own_proxy(&file);
        let mut config =
            Config::try_from(file).map_err(|error| ConfigError(describe_kubeconfig_error(&error).to_string()))?;
        config.proxy_url = config.proxy_url.filter(|_| has_own_proxy);
        Ok(Self { config })
    }

    /// The server's URL, without any user name or password.
    pub fn server(&self) -> String {
        let url = &self.config.cluster_url;
        format!("{}://{}{}", url.scheme_str().unwrap_or("https"), host_and_port(url), url.path().trim_end_matches('/'))
    }

    /// The namespace of the context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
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

fn server_url(text: &str, default_scheme: &str) -> Result<Uri, ConfigError> {
    let url = if text.contains("://") { text.parse() } else { format!("{default_scheme}://{text}").parse() };
    url.map_err(|error| ConfigError(format!("the API server's address is not a URL: {error}")))
}

fn has_own_proxy(file: &Kubeconfig) -> bool {
    let context = file.contexts.iter().find(|context| Some(&context.name) == file.current_context.as_ref());
    let name = context.and_then(|context| context.context.as_ref()).map(|context| &context.cluster);
    let cluster = file.clusters.iter().find(|cluster| Some(&cluster.name) == name);
    cluster.and_then(|cluster| cluster.cluster.as_ref()?.proxy_url.as_ref()).is_some_and(|url| !url.is_empty())
}

fn describe_kubeconfig_error(error: &KubeconfigError) -> String {
    match error {
        // The parser's own message quotes the neighbouring lines, which may hold a token.
        KubeconfigError::Parse(error) => match error.location() {
            Some(location) => format!("it is malformed at line {}", location.line()),
            None => "it is malformed".to_owned(),
        },
        KubeconfigError::ReadConfig(error, path) => format!("cannot read {}: {error}", path.display()),
        KubeconfigError::CurrentContextNotSet => "it has no current context".to_owned(),
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        error => error.to_string(),
    }
}
