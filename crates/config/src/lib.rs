//! Configuration files: KubeSchedulerConfiguration, the legacy Policy, and the short Parameters.
//!
//! The last two are translated into the first, so there is one way to resolve and validate.

mod extender;
mod parameters;
mod policy;
mod profiles;
mod release;
mod scheduler;
#[cfg(test)]
mod tests;
mod well_known;

use std::path::Path;
use std::sync::Arc;

use saihai_engine::queue::Backoff;
use saihai_engine::{ArgumentError, Enabled, Features, Point, Profile, Registration, Registry};
use saihai_manifests::{Document, Problem};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::extender::{Extender, ManagedResource, TlsConfig};
pub use self::release::UnfitForRelease;
pub use self::scheduler::{ClientConnection, LeaderElection};

pub const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
pub const KIND: &str = "KubeSchedulerConfiguration";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    KubeSchedulerConfiguration,
    Policy,
    Parameters,
}

#[derive(Clone)]
pub struct Config {
    pub format: Format,
    /// The plugins that it was read against, with the release and the gates.
    pub registry: Registry,
    pub profiles: Arc<[Profile]>,
    /// For each profile, the share of the nodes that extenders are offered; 0 lets the cluster's size decide.
    pub percentages_of_nodes: Vec<u8>,
    pub backoff: Backoff,
    /// Those that may fail come last.
    pub extenders: Vec<Extender>,
    pub client_connection: ClientConnection,
    pub leader_election: LeaderElection,
    /// The same as a KubeSchedulerConfiguration.
    pub document: Value,
    /// What is in effect, but kube-scheduler can't be told.
    pub without_equivalent: Vec<String>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    #[error("the Policy leaves out {predicate}, so the default filter {filter} is off")]
    DefaultFilterOff { predicate: &'static str, filter: &'static str },
    #[error("the cluster runs Kubernetes {version}, whose rules are not implemented; those of {nearest} apply")]
    UnknownRelease { version: saihai_objects::MinorVersion, nearest: saihai_engine::Release },
    #[error("gpuShare has no effect without enableGPUShare: true")]
    GpuShareOff,
    #[error(transparent)]
    Gate(saihai_engine::GateDifference),
}

/// A field, and what is wrong with it.
pub(crate) type Invalid = ArgumentError;

/// What a Policy or Parameters file comes to.
#[derive(Default)]
pub(crate) struct Translation {
    pub document: Value,
    pub check_all_filters: bool,
    pub warnings: Vec<Warning>,
}

impl Default for Config {
    fn default() -> Self {
        Self::upstream_default(&saihai_extensions::registry(Features::default()))
    }
}

impl Config {
    /// What kube-scheduler does without a file.
    pub fn upstream_default(registry: &Registry) -> Self {
        Self::from_value(&json!({"apiVersion": API_VERSION, "kind": KIND}), registry).expect("the defaults are valid")
    }

    /// Reads a file of any of the three kinds.
    pub fn read(path: &Path, registry: &Registry) -> Result<Self, Problem> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).map_err(|error| Problem::at(&name, 0, format!("cannot read it: {error}")))?;
        Self::parse(&name, &bytes, registry)
    }

    pub fn parse(name: &str, bytes: &[u8], registry: &Registry) -> Result<Self, Problem> {
        let documents = Document::parse_all(bytes).map_err(|error| error.in_file(name))?;
        let [document] = &documents[..] else {
            return Err(Problem::at(
                name,
                0,
                format!("expected one configuration, but found {} documents", documents.len()),
            ));
        };
        if let Some((key, line)) = &document.repeated_key {
            return Err(Problem::at(name, *line, format!("the field {key} is given twice")));
        }
        // It may name what only a later release has. The cluster's version decides, once that is known.
        let in_newest_release = |error| {
            let newest = registry.features().in_release(saihai_engine::Release::NEWEST);
            let registry = newest.follows_the_cluster().then(|| registry.with_features(newest));
            registry.and_then(|registry| Self::from_value(&document.value, &registry).ok()).ok_or(error)
        };
        Self::from_value(&document.value, registry).or_else(in_newest_release).map_err(|Invalid { field, message }| {
            Problem { line: document.lines.of(&field), field, ..Problem::at(name, 0, message) }
        })
    }

    pub fn from_value(value: &Value, registry: &Registry) -> Result<Self, ArgumentError> {
        let value = without_nulls(value);
        let (format, translation) = match value["kind"].as_str() {
            Some(KIND) => {
                (Format::KubeSchedulerConfiguration, Translation { document: value, ..Translation::default() })
            }
            Some("Policy") => (Format::Policy, policy::translate(&value, registry)?),
            Some("Parameters") => (Format::Parameters, parameters::translate(&value, registry)?),
            _ => return Err(Invalid::new("kind", format!("must be {KIND}, Policy or Parameters"))),
        };
        scheduler::resolve(format, translation, registry)
    }

    /// The document with every plugin spelt out, and without the extenders' keys.
    pub fn effective(&self) -> Value {
        let of_profile = |Profile { spec, .. }: &Profile| {
            let entry = |point, plugin: &Enabled| {
                if point == Point::Score {
                    json!({"name": plugin.name, "weight": plugin.weight})
                } else {
                    json!({"name": plugin.name})
                }
            };
            let set = |point| json!({"disabled": [{"name": "*"}], "enabled": Value::from_iter(spec.at(point).iter().map(|plugin| entry(point, plugin)))});
            let plugins: Value = Point::ALL.into_iter().map(|(point, name)| (name, set(point))).collect();
            let configs: Value = spec.args.iter().map(|(name, args)| json!({"name": name, "args": args})).collect();
            json!({"schedulerName": spec.name, "plugins": plugins, "pluginConfig": configs})
        };
        let mut document = self.document.clone();
        document["profiles"] = self.profiles.iter().map(of_profile).collect();
        let extenders = document.get_mut("extenders").and_then(Value::as_array_mut).into_iter().flatten();
        for tls in extenders.filter_map(|extender| extender.get_mut("tlsConfig")?.as_object_mut()) {
            tls.remove("keyData");
        }
        document
    }

    /// The plugins that any profile uses.
    pub fn plugins(&self) -> impl Iterator<Item = &Registration> {
        self.registry.iter().filter(|plugin| self.profiles.iter().any(|profile| profile.spec.uses(plugin.name)))
    }

    /// Whether any profile uses the plugin.
    pub fn uses(&self, plugin: &str) -> bool {
        self.plugins().any(|used| used.name == plugin)
    }
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k.clone(), without_nulls(v))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Invalid> {
    saihai_objects::from_value(value).map_err(|error| Invalid::new(error.field, error.message))
}

pub(crate) fn require(holds: bool, field: impl Into<String>, message: impl Into<String>) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, message)) }
}

/// Says that there is no such `what`, and what may have been meant.
pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let nearest = known.map(|known| (strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase()), known)).min();
    let hint = nearest.filter(|(distance, _)| *distance <= 3).map(|(_, meant)| format!("; did you mean {meant}?"));
    format!("there is no {what} {name:?}{}", hint.unwrap_or_default())
}
