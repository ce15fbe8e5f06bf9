//! HTTP: the page's files, and its questions passed on to the session.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::oneshot;

use crate::Error;
use crate::guard::AccessGuard;

const MAX_BODY_BYTES: usize = 64 << 10;
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Each file of the page, by its name.
macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html" "icon.svg" "style.css" "address.js" "api.js" "app.js" "charts.js" "command.js" "dom.js" "format.js"
    "links.js" "tables.js" "views/attention.js" "views/audit.js" "views/cost.js" "views/group.js" "views/node.js"
    "views/nodes.js" "views/pod.js" "views/pods.js" "views/search.js" "views/tune.js" "views/what-if.js"
    "views/workload.js" "views/workloads.js"
];

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

/// A request under `/api/`, on its way to the thread that holds the session.
pub struct ApiRequest {
    pub route: String,
    pub body: Bytes,
    /// JSON, or why there is no answer.
    pub reply: oneshot::Sender<Result<String, Error>>,
}

type Response = http::Response<Full<Bytes>>;

pub fn run(listener: std::net::TcpListener, guard: AccessGuard, sender: mpsc::Sender<ApiRequest>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let guard = Arc::new(guard);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let Ok((local_address, stream)) =
                listener.accept().await.and_then(|(stream, _)| Ok((stream.local_addr()?, stream)))
            else {
                // The process has most likely run out of file descriptors, so wait for some to be closed.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (guard, sender) = (guard.clone(), sender.clone());
            let service = hyper::service::service_fn(move |request| {
                let (guard, sender) = (guard.clone(), sender.clone());
                async move { Ok::<_, Infallible>(handle(request, local_address.ip(), &guard, &sender).await) }
            });
            let mut http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
        }
    })
}

async fn handle(
    request: Request<Incoming>,
    local_address: IpAddr,
    guard: &AccessGuard,
    sender: &mpsc::Sender<ApiRequest>,
) -> Response {
    let (head, body) = request.into_parts();
    if !guard.is_same_origin(&head.headers, local_address) {
        return refusal(
            StatusCode::FORBIDDEN,
            "foreign Host or Origin; to use another name, give it with --allow-host",
        );
    }
    let Some(route) = head.uri.path().strip_prefix("/api/").filter(|_| head.method == Method::POST) else {
        let wanted = head.uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
        return match FILES.iter().find(|(name, _)| *name == wanted && head.method == Method::GET) {
            Some(&(name, text)) => response(StatusCode::OK, content_type(name), text.into()),
            None => refusal(StatusCode::NOT_FOUND, "no such page"),
        };
    };
    if !guard.is_authorized(&head.headers) {
        return refusal(StatusCode::UNAUTHORIZED, "a token is needed: open the address that saihai ui printed");
    }
    let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await else {
        return refusal(StatusCode::PAYLOAD_TOO_LARGE, "the question is too long");
    };
    let (reply, answer) = oneshot::channel();
    _ = sender.send(ApiRequest { route: route.into(), body: body.to_bytes(), reply });
    match answer.await {
        Ok(Ok(json)) => response(StatusCode::OK, "application/json", json.into()),
        Ok(Err(problem)) => refusal(StatusCode::BAD_REQUEST, &problem.to_string()),
        Err(_) => refusal(StatusCode::SERVICE_UNAVAILABLE, "the console is stopping"),
    }
}

fn refusal(status: StatusCode, message: &str) -> Response {
    response(status, "text/plain; charset=utf-8", message.to_owned().into())
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
    response
}
