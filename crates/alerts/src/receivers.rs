//! The file that says who gets which alerts. It holds no secrets, only the names of the files that do.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use saihai_manifests::Document;
use saihai_objects::{Text, is_label_value};
use serde::Deserialize;

use crate::post::Endpoint;
use crate::{Alert, Severity};

const MAX_RECEIVERS: usize = 100;
const MAX_NAME_LENGTH: usize = 63;
const DEFAULT_CLUSTER: &str = "kubernetes";

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct InvalidReceivers {
    path: PathBuf,
    problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Service {
    Slack,
    Teams,
    PagerDuty,
    Datadog,
    Alertmanager,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Receivers {
    /// What the alerts call this cluster.
    cluster: Option<Text>,
    receivers: Vec<Receiver>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Receiver {
    pub name: Text,
    #[serde(rename = "type")]
    pub(crate) service: Service,
    #[serde(default)]
    min_severity: Severity,
    /// Empty for all of them, and for the alerts about the whole cluster.
    #[serde(default)]
    namespaces: Vec<Text>,
    #[serde(default)]
    ignored_rules: Vec<Text>,
    /// For Alertmanager, one for each replica.
    #[serde(default)]
    pub(crate) urls: Vec<String>,
    pub(crate) url_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) ca_file: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) cluster: Text,
}

fn is_name(text: &str) -> bool {
    let is_inner = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    (1..=MAX_NAME_LENGTH).contains(&text.len()) && text.chars().all(is_inner) && text.trim_matches('-') == text
}

/// serde quotes a string that is in the wrong place, and that may be a secret.
fn without_quoted_text(message: &str) -> String {
    let quoted = message.split_once('"').zip(message.rsplit_once('"'));
    let message = quoted.map_or(message.into(), |((before, _), (_, after))| format!("{}{after}", before.trim_end()));
    Vec::from_iter(message.split(' ').map(|word| if word.contains("://") { "(a URL)" } else { word })).join(" ")
}

impl Receivers {
    /// `rules` are the names that `ignoredRules` may have.
    pub fn read(path: &Path, rules: &[String]) -> Result<Self, InvalidReceivers> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string());
        let read = bytes.and_then(|bytes| Self::parse(&bytes, path.parent().unwrap_or(Path::new(""))));
        let read = read.and_then(|file| {
            let mut ignored = file.iter().flat_map(|receiver| &receiver.ignored_rules);
            match ignored.all(|name| rules.iter().any(|rule| rule == name)) {
                true => Ok(file.clone()),
                false => Err(format!("ignoredRules takes these names: {}", rules.join(", "))),
            }
        });
        read.map_err(|problem| InvalidReceivers { path: path.into(), problem })
    }

    /// The names of files are relative to `folder`.
    pub(crate) fn parse(bytes: &[u8], folder: &Path) -> Result<Self, String> {
        let documents = Document::parse_all(bytes).map_err(|error| match error.line {
            Some(line) => format!("line {line}: {error}"),
            None => error.to_string(),
        })?;
        let [document] = &documents[..] else { return Err("it must have one document, with `receivers`".into()) };
        if let Some((key, line)) = &document.repeated_key {
            return Err(format!("line {line}: {key} is given twice"));
        }
        let mut file: Self = serde_path_to_error::deserialize(&document.value)
            .map_err(|error| without_quoted_text(&error.to_string()))?;
        let cluster = file.cluster.clone().unwrap_or(DEFAULT_CLUSTER.into());
        if cluster.is_empty() || !is_label_value(&cluster) {
            return Err("cluster: use at most 63 letters, digits, dots, hyphens and underscores".into());
        }
        if file.receivers.len() > MAX_RECEIVERS {
            return Err(format!("it has more than {MAX_RECEIVERS} receivers, the limit"));
        }
        let mut names = BTreeSet::new();
        for (index, receiver) in file.receivers.iter_mut().enumerate() {
            receiver.check().map_err(|problem| format!("receivers[{index}]: {problem}"))?;
            if !names.insert(receiver.name.clone()) {
                return Err(format!("two receivers are named {}", receiver.name));
            }
            receiver.cluster = cluster.clone();
            for path in [&mut receiver.url_file, &mut receiver.key_file, &mut receiver.ca_file].into_iter().flatten() {
                *path = folder.join(&*path);
            }
        }
        Ok(file)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Receiver> {
        self.receivers.iter()
    }
}

impl Receiver {
    pub(crate) fn wants(&self, alert: &Alert) -> bool {
        alert.severity >= self.min_severity
            && !self.ignored_rules.contains(&alert.rule)
            && (self.namespaces.is_empty() || self.namespaces.contains(&alert.namespace))
    }

    /// The same receiver for any alert, once for each of its URLs.
    pub(crate) fn each_unfiltered(&self) -> Vec<Self> {
        let open =
            Self { min_severity: Severity::Info, namespaces: Vec::new(), ignored_rules: Vec::new(), ..self.clone() };
        match self.urls.is_empty() {
            true => vec![open],
            false => self.urls.iter().map(|url| Self { urls: vec![url.clone()], ..open.clone() }).collect(),
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_url = |path: &PathBuf| path.to_string_lossy().contains("://");
        let (has_url_file, has_key_file, url_count) =
            (self.url_file.is_some(), self.key_file.is_some(), self.urls.len());
        match self.service {
            _ if !is_name(&self.name) => Err("name: use at most 63 small letters, digits and hyphens"),
            _ if !self.namespaces.iter().all(|name| is_name(name)) => Err("namespaces: give their exact names"),
            _ if self.url_file.iter().any(is_url) => {
                Err("urlFile names a file that holds the URL, and not the URL itself")
            }
            _ if self.urls.iter().any(|url| Endpoint::parse(url).is_none()) => {
                Err("urls: each starts with http:// or https://, and has no user or password")
            }
            Service::Slack | Service::Teams if !has_url_file || url_count > 0 || has_key_file => {
                Err("a webhook's URL is a secret, so it takes urlFile, and neither urls nor keyFile")
            }
            Service::PagerDuty | Service::Datadog if !has_key_file || has_url_file || url_count > 1 => {
                Err("it takes keyFile, and for another region one of urls")
            }
            Service::Alertmanager if url_count == 0 || has_url_file => Err("it takes urls, with one for each replica"),
            _ => Ok(()),
        }
    }
}
