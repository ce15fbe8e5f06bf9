//! Who is asking, and whether they may: both are the API server's to say.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use http::StatusCode;
use http::request::Parts;
use saihai_client::{Client, Cluster, Request};
use serde_json::{Value, json};

use super::ServingArgs;

const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const MAX_CACHED_REVIEWS: usize = 1024;

/// As a TokenReview describes one.
#[derive(Clone)]
pub struct User(Value);

impl User {
    /// The certificate has been verified. Its common name is the user, and its organisations are the groups.
    pub fn of_certificate(der: &[u8]) -> Option<Self> {
        const COMMON_NAME: &[u8] = &[0x55, 4, 3];
        const ORGANISATION: &[u8] = &[0x55, 4, 10];
        const VERSION_TAG: u8 = 0xa0;
        let signed = elements(elements(der).next()?.1).next()?.1;
        // After the serial number, the algorithm, the issuer and the validity.
        let subject = elements(signed).filter(|(tag, _)| *tag != VERSION_TAG).nth(4)?.1;
        let values = |wanted: &'static [u8]| {
            let pairs = elements(subject).flat_map(|(_, set)| elements(set)).map(|(_, pair)| elements(pair));
            pairs.filter_map(move |mut pair| (pair.next()?.1 == wanted).then(|| str::from_utf8(pair.next()?.1).ok())?)
        };
        let groups: Vec<&str> = values(ORGANISATION).chain(["system:authenticated"]).collect();
        Some(Self(json!({"username": values(COMMON_NAME).last()?, "groups": groups})))
    }
}

/// The tag and the contents of each DER element in `bytes`.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([tag, first], rest) = bytes.split_first_chunk()?;
        let (digits, rest) = rest.split_at_checked(if *first < 0x80 { 0 } else { usize::from(first & 0x7f) })?;
        let long =
            digits.iter().try_fold(0usize, |length, digit| length.checked_mul(256)?.checked_add((*digit).into()))?;
        let contents;
        (contents, bytes) = rest.split_at_checked(if *first < 0x80 { (*first).into() } else { long })?;
        Some((*tag, contents))
    })
}

pub struct Gate {
    args: ServingArgs,
    authenticator: Option<Client>,
    authorizer: Option<Client>,
    /// The status of each review by its spec, until it expires.
    reviews: Mutex<HashMap<String, (Value, Instant)>>,
}

async fn connect(kubeconfig: Option<&str>) -> Result<Option<Client>, String> {
    let cluster = match kubeconfig.filter(|path| !path.is_empty()) {
        Some(path) => Cluster::explicit(Some(Path::new(path)), None).map_err(|error| error.to_string())?,
        None => match Cluster::in_cluster() {
            Ok(cluster) => cluster,
            Err(_) => return Ok(None),
        },
    };
    Client::new(&cluster).await.map(Some).map_err(|error| error.to_string())
}

impl Gate {
    pub async fn new(args: &ServingArgs) -> Result<Self, String> {
        let authenticator = connect(args.authentication_kubeconfig.as_deref()).await?;
        let authorizer = connect(args.authorization_kubeconfig.as_deref()).await?;
        Ok(Self { args: args.clone(), authenticator, authorizer, reviews: Mutex::default() })
    }

    pub fn authenticator(&self) -> Option<&Client> {
        self.authenticator.as_ref()
    }

    pub async fn admit(&self, request: &Parts, certified: Option<&User>) -> Result<(), (StatusCode, String)> {
        let path = request.uri.path();
        let opens = |open: &String| open.strip_suffix('*').map_or(open == path, |prefix| path.starts_with(prefix));
        if self.args.authorization_always_allow_paths.iter().any(opens) {
            return Ok(());
        }
        let header = request.headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let User(user) = match (certified, token.zip(self.authenticator.as_ref())) {
            (Some(user), _) => user.clone(),
            (None, Some(((_, token), client))) => {
                match self.review(client, TOKEN_REVIEWS, json!({"token": token.trim()})).await {
                    Some(status) if status["authenticated"] == true => User(status["user"].clone()),
                    _ => return Err(refusal(StatusCode::UNAUTHORIZED, "Unauthorized")),
                }
            }
            (None, None) => User(json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]})),
        };
        if user["groups"].as_array().is_some_and(|groups| groups.iter().any(|group| group == "system:masters")) {
            return Ok(());
        }
        let verb = request.method.as_str().to_lowercase();
        let spec = json!({"user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"], "nonResourceAttributes": {"path": path, "verb": verb}});
        let status = match &self.authorizer {
            Some(client) => self.review(client, ACCESS_REVIEWS, spec).await,
            None => Some(Value::Null),
        };
        match status {
            Some(status) if status["allowed"] == true => Ok(()),
            Some(_) => Err(refusal(
                StatusCode::FORBIDDEN,
                &format!("forbidden: User {} cannot {verb} path {path:?}", user["username"]),
            )),
            None => {
                Err(refusal(StatusCode::INTERNAL_SERVER_ERROR, "the API server could not be asked about permission"))
            }
        }
    }

    /// `None` if the API server gave no answer.
    async fn review(&self, client: &Client, path: &str, spec: Value) -> Option<Value> {
        let (body, reviews) =
            (json!({"spec": spec}).to_string(), || self.reviews.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((status, _)) = reviews().get(&body).filter(|(_, expiry)| Instant::now() < *expiry) {
            return Some(status.clone());
        }
        // The error's own text could quote the token.
        let reply = client.json::<Value>(Request::post(path, body.clone())).await;
        let status =
            reply.inspect_err(|error| tracing::warn!(path, code = error.code(), "A review failed")).ok()?["status"]
                .clone();
        let lifetime = match (path, status["allowed"] == true) {
            (TOKEN_REVIEWS, _) => self.args.authentication_token_webhook_cache_ttl,
            (_, true) => self.args.authorization_webhook_cache_authorized_ttl,
            (_, false) => self.args.authorization_webhook_cache_unauthorized_ttl,
        };
        let mut reviews = reviews();
        if reviews.len() >= MAX_CACHED_REVIEWS {
            reviews.clear();
        }
        reviews.insert(body, (status.clone(), Instant::now().checked_add(lifetime)?));
        Some(status)
    }
}

fn refusal(code: StatusCode, message: &str) -> (StatusCode, String) {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    (code, json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "reason": reason, "code": code.as_u16()}).to_string())
}
