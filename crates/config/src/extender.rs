//! How to reach an extender.

use std::time::Duration;

use saihai_objects::{Pod, Text, is_extended_resource, parse_duration};
use serde::Deserialize;

use crate::{Invalid, require};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Extender {
    pub url_prefix: String,
    pub filter_verb: String,
    pub preempt_verb: String,
    pub prioritize_verb: String,
    pub bind_verb: String,
    pub weight: i64,
    #[serde(rename = "enableHTTPS")]
    pub enable_https: bool,
    pub tls_config: TlsConfig,
    http_timeout: Option<String>,
    pub node_cache_capable: bool,
    pub managed_resources: Vec<ManagedResource>,
    pub ignorable: bool,
}

/// The `data` fields are base64, and win over the files.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TlsConfig {
    pub insecure: bool,
    pub server_name: String,
    pub cert_file: String,
    pub key_file: String,
    pub ca_file: String,
    pub cert_data: String,
    pub key_data: String,
    pub ca_data: String,
}

impl std::fmt::Debug for TlsConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TlsConfig").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ManagedResource {
    pub name: Text,
    pub ignored_by_scheduler: bool,
}

impl Extender {
    pub fn timeout(&self) -> Duration {
        let given = self.http_timeout.as_deref().and_then(|text| parse_duration(text).ok());
        given.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Whether it has a say about the pod.
    pub fn is_interested_in(&self, pod: &Pod) -> bool {
        let lists = || pod.spec.all_containers().flat_map(|c| [&c.resources.requests, &c.resources.limits]);
        self.managed_resources.is_empty()
            || self.managed_resources.iter().any(|managed| lists().any(|list| list.get(&managed.name).is_some()))
    }
}

pub(crate) fn validate(extenders: &[Extender]) -> Result<(), Invalid> {
    let mut managed: Vec<&Text> = Vec::new();
    for (index, extender) in extenders.iter().enumerate() {
        let field = |name: &str| format!("extenders[{index}].{name}");
        let has_scheme = ["http://", "https://"].iter().any(|scheme| extender.url_prefix.starts_with(scheme));
        require(has_scheme, field("urlPrefix"), "must start with http:// or https://")?;
        let is_weighted = extender.prioritize_verb.is_empty() || (1..=i32::MAX.into()).contains(&extender.weight);
        require(is_weighted, field("weight"), "must be above 0 when there is a prioritizeVerb")?;
        let is_only_binder = extender.bind_verb.is_empty() || extenders[..index].iter().all(|e| e.bind_verb.is_empty());
        require(is_only_binder, field("bindVerb"), "only one extender may bind")?;
        extender
            .http_timeout
            .as_deref()
            .map(parse_duration)
            .transpose()
            .map_err(|e| Invalid::new(field("httpTimeout"), e))?;
        for (place, ManagedResource { name, .. }) in extender.managed_resources.iter().enumerate() {
            let field = field(&format!("managedResources[{place}].name"));
            require(is_extended_resource(name), &field, "must be an extended resource, such as example.com/foo")?;
            require(!managed.contains(&name), field, "is managed twice")?;
            managed.push(name);
        }
    }
    Ok(())
}
