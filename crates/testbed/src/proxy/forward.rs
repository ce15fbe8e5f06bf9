//! One request's way through the proxy.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{HeaderName, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Break, Fault, MAX_RECORDS, Record, Rule, Shared};
use crate::https::{Lines, lock};

/// Events read ahead of a slow client.
const EVENT_BUFFER: usize = 64;

/// These describe one hop, or an encoding that would keep us from reading the answer.
const NOT_FORWARDED: [HeaderName; 4] =
    [header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::ACCEPT_ENCODING];

type Reply = Response<Either<Full<Bytes>, Stream>>;

/// An error breaks the request off without an answer.
pub(super) async fn handle(shared: Arc<Shared>, connection: usize, request: Request<Incoming>) -> Result<Reply> {
    let at = Instant::now();
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let authorization = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let mut record = Record {
        at,
        connection,
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: String::from_utf8_lossy(&body).into_owned(),
        authorization: authorization.unwrap_or_default().to_owned(),
        status: None,
        faulted: false,
    };
    let rule = shared.rule_for(&record, |fault| !fault.strikes_objects());
    record.faulted = rule.is_some();
    let position = shared.record(&record);

    if let Some(rule) = &rule {
        match *rule.fault() {
            Fault::Status(code) => return refuse(&shared, position, code, None),
            Fault::TooManyRequests { retry_after_seconds } => {
                return refuse(&shared, position, 429, Some(retry_after_seconds));
            }
            Fault::LoseRequest => bail!("the request is lost"),
            Fault::Delay(delay) => tokio::time::sleep(delay).await,
            Fault::Hold => rule.lifted().await,
            _ => {}
        }
    }

    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let mut forwarded = Request::builder().method(head.method).uri(target).body(Full::new(body))?;
    *forwarded.headers_mut() = head.headers;
    for name in NOT_FORWARDED {
        forwarded.headers_mut().remove(name);
    }
    let (mut head, body) = shared.upstream.send(forwarded).await?.into_parts();
    for name in NOT_FORWARDED {
        head.headers.remove(name);
    }
    shared.record_status(position, head.status.as_u16());

    let mut broken = None;
    if let Some(rule) = &rule {
        match *rule.fault() {
            Fault::LoseReply => bail!("the reply is lost"),
            Fault::HoldReply => rule.lifted().await,
            Fault::BreakWatch(how) => broken = Some(how),
            _ => {}
        }
    }

    let is_json =
        head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    let body = if record.is_watch() && head.status.is_success() {
        Either::Right(relay_watch(shared, record, body, is_json, broken))
    } else {
        Either::Left(Full::new(shared.corrupt(&record, body.collect().await?.to_bytes())))
    };
    Ok(Response::from_parts(head, body))
}

fn refuse(shared: &Shared, position: usize, code: u16, retry_after_seconds: Option<u32>) -> Result<Reply> {
    shared.record_status(position, code);
    let mut reply =
        Response::builder().status(StatusCode::from_u16(code)?).header(header::CONTENT_TYPE, "application/json");
    if let Some(seconds) = retry_after_seconds {
        reply = reply.header(header::RETRY_AFTER, seconds);
    }
    Ok(reply.body(Either::Left(failure(code).to_string().into()))?)
}

fn failure(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "injected by the proxy",
    })
}

fn relay_watch(shared: Arc<Shared>, request: Record, body: Incoming, is_json: bool, broken: Option<Break>) -> Stream {
    let (client, stream) = mpsc::channel(EVENT_BUFFER);
    let (breaker, order) = oneshot::channel();
    if let Some(how) = broken {
        let _ = breaker.send(how);
    } else {
        let mut watches = lock(&shared.watches);
        watches.retain(|(_, breaker)| !breaker.is_closed());
        watches.push((request.path.clone(), breaker));
    }
    tokio::spawn(async move {
        let how = tokio::select! {
            biased;
            how = order => how.unwrap_or(Break::Close),
            () = client.closed() => Break::Close,
            _ = relay_events(&shared, &request, body, is_json, &client) => Break::Close,
        };
        match how {
            Break::Expire => {
                let _ = client.send(format!("{}\n", json!({ "type": "ERROR", "object": failure(410) })).into()).await;
            }
            Break::Silence => client.closed().await,
            Break::Close => {}
        }
    });
    Stream(stream)
}

async fn relay_events(
    shared: &Shared,
    request: &Record,
    mut body: Incoming,
    is_json: bool,
    client: &mpsc::Sender<Bytes>,
) -> Result<()> {
    let pass = async |event| {
        if let Some(rule) = shared.rule_for(request, |fault| matches!(fault, Fault::HoldEvents)) {
            rule.lifted().await;
        }
        client.send(shared.corrupt(request, event)).await
    };
    if is_json {
        let mut lines = Lines::new(body);
        while let Some(line) = lines.next().await? {
            pass(line.into()).await?;
        }
    } else {
        // The Go components watch in protobuf, which has no lines.
        while let Some(frame) = body.frame().await {
            pass(frame?.into_data().unwrap_or_default()).await?;
        }
    }
    Ok(())
}

impl Shared {
    fn rule_for(&self, request: &Record, wanted: impl Fn(&Fault) -> bool) -> Option<Rule> {
        lock(&self.rules).iter().find(|rule| wanted(rule.fault()) && rule.takes(request)).cloned()
    }

    fn record(&self, request: &Record) -> usize {
        let mut records = lock(&self.records);
        let position = records.len();
        if position < MAX_RECORDS {
            records.push(request.clone());
        }
        position
    }

    fn record_status(&self, position: usize, status: u16) {
        if let Some(record) = lock(&self.records).get_mut(position) {
            record.status = Some(status);
        }
    }

    /// Applies the `Corrupt` rules to a list or a watch event. Anything else passes as it is.
    fn corrupt(&self, request: &Record, text: Bytes) -> Bytes {
        if !lock(&self.rules).iter().any(|rule| matches!(rule.fault(), Fault::Corrupt { .. })) {
            return text;
        }
        let Ok(mut document) = serde_json::from_slice::<Value>(&text) else { return text };
        let objects = match document.get_mut(if request.is_watch() { "object" } else { "items" }) {
            Some(Value::Array(items)) => items.as_mut_slice(),
            Some(object) => std::slice::from_mut(object),
            None => return text,
        };
        for object in objects {
            let named =
                |fault: &Fault| matches!(fault, Fault::Corrupt { name, .. } if object["metadata"]["name"] == **name);
            if let Some(Fault::Corrupt { pointer, value, .. }) = self.rule_for(request, named).as_ref().map(Rule::fault)
            {
                put(object, pointer, value);
            }
        }
        format!("{document}\n").into()
    }
}

fn put(object: &mut Value, pointer: &str, value: &Value) {
    if let Some(field) = object.pointer_mut(pointer) {
        *field = value.clone();
    } else {
        let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
        let parent = object.pointer_mut(parent).unwrap_or_else(|| panic!("the object has no parent for {pointer}"));
        parent[key] = value.clone();
    }
}

/// The body of a watch.
pub(super) struct Stream(mpsc::Receiver<Bytes>);

impl Body for Stream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|data| data.map(|data| Ok(Frame::data(data))))
    }
}
