//! One server with Prometheus's HTTP API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use saihai_client::{Client, Cluster, Request, escape};
use saihai_economy::history::{Period, Sample};
use saihai_objects::Text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::{Error, Selector};

/// A little over the two minutes after which Prometheus gives up by itself.
const TIMEOUT: Duration = Duration::from_secs(130);
const RETRY_AFTER: [Duration; 3] = [Duration::from_millis(300), Duration::from_secs(2), Duration::from_secs(6)];
const TENANT_HEADERS: [&str; 2] = ["x-scope-orgid", "thanos-tenant"];
/// Thanos and VictoriaMetrics would otherwise answer from only some of their stores, or from samples thinned out.
const WHOLE_ANSWERS: &str = "dedup=true&partial_response=false&max_source_resolution=0s&deny_partial_response=1";
const WORDS_FOR_TOO_MUCH: [&str; 7] =
    ["too many", "too large", "exceed", "timed out", "timeout", "limit", "not enough memory"];
const MAX_MESSAGE_CHARS: usize = 300;

/// Where a store is, and who we are to it. It has no `Debug`, since it holds secrets.
#[derive(Clone, Default)]
pub struct Address {
    pub url: String,
    pub token: Option<String>,
    /// Read anew as it changes.
    pub token_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub authority: Option<PathBuf>,
}

/// The part of a shared store that is about this cluster.
#[derive(Clone, Default)]
pub struct Scope {
    pub tenant: Option<String>,
    pub selector: Selector,
}

pub struct Store {
    client: Client,
    /// What comes before `/api/v1`, beside the client's own path.
    prefix: String,
    tenant: Option<HeaderValue>,
    pub(crate) selector: Selector,
    /// For messages.
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reply<T> {
    pub data: T,
    error: Option<String>,
    #[serde(default)]
    warnings: Option<Vec<String>>,
    #[serde(default)]
    is_partial: bool,
}

#[derive(Deserialize)]
pub(crate) struct Matrix {
    pub result: Option<Vec<Series>>,
}

#[derive(Deserialize)]
pub(crate) struct Series {
    metric: BTreeMap<Text, Text>,
    #[serde(deserialize_with = "samples")]
    pub values: Vec<Sample>,
}

fn samples<'de, D: Deserializer<'de>>(values: D) -> Result<Vec<Sample>, D::Error> {
    let written = Vec::<(f64, &str)>::deserialize(values)?;
    Ok(written.into_iter().map(|(time, value)| (time as i64, value.parse().unwrap_or(f64::NAN))).collect())
}

impl Series {
    pub fn label(&self, name: &str) -> Text {
        self.metric.get(name).cloned().unwrap_or_default()
    }
}

impl<T> Reply<T> {
    /// Prometheus also warns of a query's style, which says nothing of the data.
    pub fn why_partial(&self) -> Option<&str> {
        let mut warnings = self.warnings.iter().flatten().map(String::as_str);
        warnings.find(|text| !text.starts_with("PromQL info")).or(self.is_partial.then_some("isPartial"))
    }
}

impl Store {
    /// The cluster's own credentials are never sent there.
    pub async fn at(address: &Address, scope: &Scope) -> Result<Self, Error> {
        let url = address.url.trim();
        let url: Uri = if url.contains("://") { url.parse() } else { format!("http://{url}").parse() }
            .map_err(|_| Error::InvalidUrl)?;
        let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or(Error::InvalidUrl)?;
        let authority = url.authority().ok_or(Error::InvalidUrl)?.as_str();
        let (login, host) =
            authority.rsplit_once('@').map_or((None, authority), |(login, host)| (login.split_once(':'), host));
        let (user, password) = login
            .map(|own| <[_; 2]>::from(own).map(|part| percent_decode_str(part).decode_utf8_lossy()))
            .map(Into::into)
            .unzip();
        // People copy the address from their browser, or from a Grafana data source.
        let path = url.path().trim_end_matches('/');
        let path =
            ["/graph", "/query", "/api/v1"].into_iter().fold(path, |path, end| path.strip_suffix(end).unwrap_or(path));

        let name = format!("{scheme}://{host}{path}");
        let user = json!({
            "token": address.token,
            "tokenFile": address.token_file,
            "username": address.user.as_deref().or(user.as_deref()),
            "password": address.password.as_deref().or(password.as_deref()),
        });
        let cluster = Cluster::of_other_server(&name, address.authority.as_deref(), &user).map_err(Error::Setup)?;
        Self::new(Client::new(&cluster).await.map_err(Error::Setup)?, String::new(), name, scope)
    }

    pub(crate) fn new(client: Client, prefix: String, name: String, scope: &Scope) -> Result<Self, Error> {
        let tenant =
            scope.tenant.as_deref().map(HeaderValue::from_str).transpose().map_err(|_| Error::InvalidTenant)?;
        Ok(Self { client, prefix, tenant, selector: scope.selector.clone(), name })
    }

    /// At `first`, and every `step` seconds up to `last`.
    pub(crate) async fn range(&self, query: &str, first: i64, last: i64, step: i64) -> Result<Reply<Matrix>, Error> {
        self.get(&format!("query_range?query={}&start={first}&end={last}&step={step}", escape(query))).await
    }

    pub(crate) async fn label_values(&self, label: &str, series: &str, period: Period) -> Result<Vec<String>, Error> {
        let path = format!(
            "label/{label}/values?match%5B%5D={}&start={}&end={}",
            escape(series),
            period.start.0,
            period.end.0
        );
        Ok(self.get::<Option<Vec<String>>>(&path).await?.data.unwrap_or_default())
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Reply<T>, Error> {
        let mut request = Request::get(format!("{}/api/v1/{path}&{WHOLE_ANSWERS}", self.prefix)).timeout(TIMEOUT);
        if let Some(tenant) = &self.tenant {
            request = TENANT_HEADERS
                .into_iter()
                .fold(request, |own, name| own.header(HeaderName::from_static(name), tenant.clone()));
        }
        let mut waits = RETRY_AFTER.into_iter();
        let body = loop {
            let failure = match self.client.send(request.clone()).await {
                Ok(body) => break body,
                Err(failure) => failure,
            };
            let error = self.explain(&failure);
            let may_pass = matches!(error, Error::Failed { code: 429 | 500.., .. })
                || matches!(failure, saihai_client::Error::Broken(_));
            let Some(wait) = waits.next().filter(|_| may_pass) else { return Err(error) };
            tokio::time::sleep(failure.retry_after().unwrap_or(wait)).await;
        };
        let store = self.name.clone();
        match serde_json::from_slice::<Reply<T>>(&body) {
            Ok(reply) if reply.error.is_none() => Ok(reply),
            _ if body.trim_ascii_start().starts_with(b"<") => Err(Error::LoginPage { store, what: "a web page" }),
            unusable => {
                let reported = serde_json::from_slice::<serde_json::Value>(&body).ok();
                let reported = reported.and_then(|reply| Some(reply["error"].as_str()?.to_owned()));
                let cause = reported.or(unusable.err().map(|error| error.to_string())).unwrap_or_default();
                Err(Error::Unreadable { store, cause })
            }
        }
    }

    fn explain(&self, failure: &saihai_client::Error) -> Error {
        let store = self.name.clone();
        let status = match failure {
            saihai_client::Error::Status(status) => status,
            saihai_client::Error::Timeout(_) => {
                return Error::TooMuch { store, message: format!("no answer in {TIMEOUT:?}") };
            }
            saihai_client::Error::Broken(cause) => {
                return Error::Unreachable(format!("the connection to {store} broke: {cause}"));
            }
            other => return Error::Unreachable(other.to_string()),
        };
        let message: String = match status.message.trim() {
            "" => "no reason given".into(),
            page if page.starts_with('<') => "a web page".into(),
            text => text.chars().take(MAX_MESSAGE_CHARS).collect(),
        };
        // A proxy that can't reach the store speaks of a timeout too.
        let speaks_of_size =
            WORDS_FOR_TOO_MUCH.iter().any(|words| message.contains(words)) && !message.contains("dial tcp");
        match status.code {
            300..400 => Error::LoginPage { store, what: "a redirect" },
            403 if !self.prefix.is_empty() => Error::Failed { store, code: 403, message },
            code @ (401 | 403) => Error::Unauthorized { store, code, message },
            404 | 405 => Error::NoApi { store, message },
            413 | 504 => Error::TooMuch { store, message },
            400 | 422 | 500 | 503 if speaks_of_size => Error::TooMuch { store, message },
            code => Error::Failed { store, code, message },
        }
    }
}
