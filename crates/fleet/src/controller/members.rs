//! Looking inside member clusters, through the access providers that the operator has allowed.

use std::path::Path;
use std::time::Duration;

use saihai_client::{Client, Cluster};
use saihai_manifests::{Loader, Options};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::capacity::Insight;
use crate::member::Member;

const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// What a profile may say of its cluster. It can name no file of ours, and no command.
const CLUSTER_FIELDS: [&str; 6] =
    ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "extensions"];

#[derive(Default, Deserialize)]
pub struct Providers {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    name: String,
    exec_config: serde_json::Map<String, Value>,
}

impl Providers {
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        serde_json::from_slice(&bytes).map_err(|error| format!("{}: {error}", path.display()))
    }

    /// `None` if the member offers no provider that we have.
    pub(super) fn kubeconfig(&self, Member { status, .. }: &Member) -> Option<Value> {
        let mut offered = status.access_providers.iter().chain(&status.credential_providers);
        let (access, provider) = offered
            .find_map(|access| Some((access, self.providers.iter().find(|provider| provider.name == access.name)?)))?;
        let cluster: Value =
            CLUSTER_FIELDS.into_iter().filter_map(|field| Some((field, access.cluster.get(field)?.clone()))).collect();
        let mut exec = provider.exec_config.clone();
        exec.insert("interactiveMode".into(), "Never".into());
        Some(json!({
            "current-context": "member", "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
            "clusters": [{"name": "member", "cluster": cluster}], "users": [{"name": "member", "user": {"exec": exec}}],
        }))
    }
}

pub(super) async fn look_into(kubeconfig: Value) -> Result<Insight, String> {
    let read = async {
        let cluster = Cluster::from_kubeconfig(kubeconfig).map_err(|error| error.to_string())?;
        let (client, mut loader) =
            (Client::new(&cluster).await.map_err(|error| error.to_string())?, Loader::new(Options::default()));
        saihai_live::read_cluster(&client, &mut loader).await.map_err(|error| error.to_string())?;
        let mut dump = loader.finish().map_err(|problems| problems.to_string())?;
        // Without its nodes or pods, a member would look full, or empty.
        let is_blinding =
            |warning: &&String| ["listing nodes is", "listing pods is"].iter().any(|start| warning.starts_with(start));
        if let Some(warning) = dump.warnings.iter().find(is_blinding) {
            return Err(warning.clone());
        }
        dump.workloads.clear();
        Insight::of(dump)
    };
    tokio::time::timeout(READ_TIMEOUT, read).await.unwrap_or_else(|_| Err("it did not answer in time".into()))
}
