//! One POST to a receiver. No error from here has any of a URL's path, a key, or an answer that could repeat them.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Uri};
use saihai_client::{Client, Cluster, Request};
use serde_json::{Value, json};

use crate::Receiver;
use crate::receivers::Service;

const TIMEOUT: Duration = Duration::from_secs(10);
/// What Slack answers with, and Slack's only way to say what is wrong.
const KNOWN_ANSWERS: [&str; 9] = [
    "invalid_payload",
    "invalid_blocks",
    "invalid_token",
    "no_service",
    "no_team",
    "team_disabled",
    "channel_not_found",
    "channel_is_archived",
    "action_prohibited",
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// Its secret, or its certificate authority, is of no use.
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("it answers with status {code}")]
    Busy { code: u16, retry_after: Option<Duration> },
    /// The same request would be refused again.
    #[error("it refuses with status {code}{}", word.map(|word| format!(" ({word})")).unwrap_or_default())]
    Refused { code: u16, word: Option<&'static str> },
}

/// It has no `Debug`, since the path may be a secret.
#[derive(Clone, PartialEq)]
pub(crate) struct Endpoint {
    origin: String,
    path: String,
}

impl Endpoint {
    pub fn parse(url: &str) -> Option<Self> {
        let url: Uri = url.parse().ok()?;
        let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
        let host = url.authority().filter(|host| !host.as_str().contains('@'))?;
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Self { origin: format!("{scheme}://{host}"), path: format!("{}{query}", url.path()) })
    }

    /// People give the server's address, or the whole URL.
    fn with_route(self, route: &str) -> Self {
        let (base, query) = self.path.split_at(self.path.find('?').unwrap_or(self.path.len()));
        let base = base.trim_end_matches('/');
        Self { path: format!("{}{route}{query}", base.strip_suffix(route).unwrap_or(base)), ..self }
    }
}

/// Where to post, and with which key. The files are read for each message, since Secrets are rotated.
#[derive(Clone, PartialEq)]
pub(crate) struct Destination {
    endpoints: Vec<Endpoint>,
    pub key: String,
}

/// `field` stands for the file in messages, since a key may have been written in place of the file's name.
fn read_secret(field: &str, path: &Path) -> Result<String, Failure> {
    let text =
        std::fs::read_to_string(path).map_err(|error| Failure::Setup(format!("cannot read its {field}: {error}")))?;
    match text.trim_start_matches('\u{feff}').trim() {
        secret if !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(secret.into()),
        _ => Err(Failure::Setup(format!("its {field} must hold one word, with no spaces"))),
    }
}

impl Destination {
    pub fn of(receiver: &Receiver) -> Result<Self, Failure> {
        let (usual_url, route) = match receiver.service {
            Service::Slack | Service::Teams => ("", None),
            Service::PagerDuty => ("https://events.pagerduty.com", Some("/v2/enqueue")),
            Service::Datadog => ("https://api.datadoghq.com", Some("/api/v1/events")),
            Service::Alertmanager => ("", Some("/api/v2/alerts")),
        };
        let urls = match &receiver.url_file {
            Some(path) => vec![read_secret("urlFile", path)?],
            None if receiver.urls.is_empty() => vec![usual_url.into()],
            None => receiver.urls.clone(),
        };
        let endpoint = |url: &String| Some(route.into_iter().fold(Endpoint::parse(url)?, Endpoint::with_route));
        let endpoints = urls.iter().map(endpoint).collect::<Option<_>>();
        Ok(Self {
            endpoints: endpoints
                .ok_or(Failure::Setup("its urlFile does not hold a URL like https://host/path".into()))?,
            key: receiver.key_file.as_ref().map(|path| read_secret("keyFile", path)).transpose()?.unwrap_or_default(),
        })
    }

    /// One replica of Alertmanager that accepts is enough, since the alerts are repeated to them all.
    pub async fn post(&self, receiver: &Receiver, body: &Value) -> Result<(), Failure> {
        let outcomes = join_all(self.endpoints.iter().map(|endpoint| self.post_to(endpoint, receiver, body))).await;
        if let Some(failure) = outcomes.iter().find_map(|outcome| outcome.as_ref().err())
            && outcomes.contains(&Ok(()))
        {
            tracing::warn!(receiver = %receiver.name, error = %failure, "One replica did not take the alerts");
        }
        outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    }

    async fn post_to(&self, endpoint: &Endpoint, receiver: &Receiver, body: &Value) -> Result<(), Failure> {
        let cluster = Cluster::of_other_server(&endpoint.origin, receiver.ca_file.as_deref(), &json!({}));
        let unusable = |error: saihai_client::ConfigError| Failure::Setup(error.to_string());
        let client = Client::new(&cluster.map_err(unusable)?).await.map_err(unusable)?;
        let mut request = Request::post(&endpoint.path, body.to_string()).timeout(TIMEOUT);
        let header = match receiver.service {
            Service::Datadog => Some((HeaderName::from_static("dd-api-key"), self.key.clone())),
            Service::Alertmanager if !self.key.is_empty() => Some((AUTHORIZATION, format!("Bearer {}", self.key))),
            _ => None,
        };
        if let Some((name, Ok(value))) = header.map(|(name, value)| (name, HeaderValue::try_from(value))) {
            request = request.header(name, value);
        }
        client.send(request).await.map(drop).map_err(|error| explain(&error, &endpoint.origin))
    }
}

fn explain(error: &saihai_client::Error, origin: &str) -> Failure {
    use saihai_client::Error;
    match error {
        Error::Status(status) if matches!(status.code, 408 | 429 | 500..) => {
            Failure::Busy { code: status.code, retry_after: status.retry_after }
        }
        Error::Status(status) => {
            Failure::Refused { code: status.code, word: KNOWN_ANSWERS.into_iter().find(|word| *word == status.message) }
        }
        Error::Connect { .. } => Failure::Unreachable(error.to_string()),
        Error::Timeout(_) => Failure::Unreachable(format!("no answer from {origin} in {TIMEOUT:?}")),
        _ => Failure::Unreachable(format!("the connection to {origin} broke")),
    }
}
