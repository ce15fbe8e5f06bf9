//! A blocking client of the API server, over plain JSON.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, header};
use http_body_util::Full;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::builders::pod_path;
use crate::https::{Endpoint, Lines, RUNTIME, Response, block_on, lock};
use crate::wait::{PATIENCE, wait_for};

/// Requests in flight in [`Client::create_all`].
const PARALLEL_CREATES: usize = 8;

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// The objects in a stream of YAML documents.
#[track_caller]
pub fn parse_yaml(text: &str) -> Vec<Value> {
    match serde_saphyr::from_multiple::<Value>(text) {
        Ok(documents) => documents.into_iter().filter(|document| !document.is_null()).collect(),
        Err(error) => panic!("bad YAML: {error}"),
    }
}

/// Paths are the API's own, query included. Pods are named `namespace/name`, or `name` in `default`.
#[derive(Clone)]
pub struct Client {
    endpoint: Endpoint,
    token: String,
    /// What discovery has said of each `(apiVersion, kind)`.
    resources: Arc<Mutex<HashMap<(String, String), Value>>>,
}

impl Client {
    pub(crate) fn new(endpoint: Endpoint, token: &str) -> Self {
        Self { endpoint, token: token.to_owned(), resources: Arc::default() }
    }

    /// The same server, as somebody else.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// Fails only if no answer comes. The body of a `PATCH` is a merge patch.
    pub fn try_request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response> {
        let content_type = if method == "PATCH" { MERGE_PATCH } else { JSON };
        self.endpoint.fetch(self.build(method, path, content_type, body)?)
    }

    /// Returns the answer whatever its status.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Response {
        match self.try_request(method, path, body) {
            Ok(response) => response,
            Err(error) => panic!("{method} {path}: {error:#}"),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect_success("GET", path, JSON, None)
    }

    /// `None` if there is no such object.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        let response = self.request("GET", path, None);
        assert!(response.is_success() || response.status == 404, "GET {path}: {}", response.body);
        response.is_success().then(|| response.json())
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        match self.get(path)["items"].take() {
            Value::Array(items) => items,
            _ => panic!("{path} is not a list"),
        }
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.expect_success("POST", path, JSON, Some(body))
    }

    /// Creates the object, and then writes its status, if it has one: creation drops that for all but nodes.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let created = self.post(&self.collection_of(object), object);
        match object.get("status") {
            Some(status) if object["kind"] != "Node" => self.patch_status(&self.path_of(&created), status),
            _ => created,
        }
    }

    /// Creates the objects several at a time, so in no fixed order.
    pub fn create_all(&self, objects: impl IntoIterator<Item = impl Into<Value>>) {
        self.create_in_parallel(objects.into_iter().map(Into::into).collect());
    }

    fn create_in_parallel(&self, objects: Vec<Value>) {
        let queue = Mutex::new(objects.into_iter());
        let next = || lock(&queue).next();
        std::thread::scope(|scope| {
            for _ in 0..PARALLEL_CREATES {
                scope.spawn(|| {
                    while let Some(object) = next() {
                        self.create(&object);
                    }
                });
            }
        });
    }

    /// Creates or updates the object by server-side apply, which refuses unknown fields, and then writes its status.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        let path = self.path_of(object);
        let query = "fieldManager=testbed&force=true&fieldValidation=Strict";
        let applied = self.expect_success("PATCH", &format!("{path}?{query}"), APPLY_PATCH, Some(object));
        match object.get("status") {
            Some(status) => self.patch_status(&path, status),
            None => applied,
        }
    }

    /// Applies each document, in order.
    #[track_caller]
    pub fn apply_yaml(&self, text: &str) -> Vec<Value> {
        let mut applied = Vec::new();
        for object in parse_yaml(text) {
            applied.push(self.apply(&object));
        }
        applied
    }

    #[track_caller]
    pub fn replace(&self, object: &Value) -> Value {
        self.expect_success("PUT", &self.path_of(object), JSON, Some(object))
    }

    /// A JSON merge patch: lists are replaced whole, and `null` removes a field.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.expect_success("PATCH", path, MERGE_PATCH, Some(patch))
    }

    /// Merges `status` into the status of the object at `path`.
    #[track_caller]
    pub fn patch_status(&self, path: &str, status: &Value) -> Value {
        self.patch(&format!("{path}/status"), &json!({ "status": status }))
    }

    /// Deletes an object or a collection with no grace period, as there is no kubelet to end one.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.expect_success("DELETE", path, JSON, Some(&json!({ "gracePeriodSeconds": 0 })));
    }

    /// The watch is open on return. With no `resourceVersion` in the query, it starts with what exists.
    #[track_caller]
    pub fn watch(&self, path: &str) -> Watch {
        match self.open_watch(path) {
            Ok(watch) => watch,
            Err(error) => panic!("watch {path}: {error:#}"),
        }
    }

    fn open_watch(&self, path: &str) -> Result<Watch> {
        let separator = if path.contains('?') { '&' } else { '?' };
        // With no version the server waits for its cache to be current, which an etcd older than 3.4.31 can't confirm.
        let start = if path.contains("resourceVersion=") { "" } else { "&resourceVersion=0" };
        let request = self.build("GET", &format!("{path}{separator}watch=true{start}"), JSON, None)?;
        let endpoint = self.endpoint.clone();
        let response = block_on(async move { endpoint.send(request).await })?;
        ensure!(response.status().is_success(), "{}", response.status());
        let (sender, lines) = mpsc::channel();
        let reader = RUNTIME.spawn(async move {
            let mut body = Lines::new(response.into_body());
            while let Ok(Some(line)) = body.next().await
                && sender.send(line).is_ok()
            {}
        });
        Ok(Watch { lines, reader })
    }

    /// Waits until the object at `path` exists and satisfies `condition`, and returns it.
    #[track_caller]
    pub fn wait_until(&self, path: &str, what: &str, mut condition: impl FnMut(&Value) -> bool) -> Value {
        wait_for(&format!("{path}: {what}"), || match self.find(path) {
            Some(object) if condition(&object) => Ok(object),
            Some(mut object) => {
                object["metadata"]["managedFields"].take();
                Err(format!("{object:#}"))
            }
            None => Err("it does not exist".to_owned()),
        })
    }

    #[track_caller]
    pub fn wait_gone(&self, path: &str) {
        wait_for(&format!("{path} to go"), || self.find(path).map_or(Ok(()), |object| Err(format!("{object:#}"))));
    }

    #[track_caller]
    pub fn pod(&self, pod: &str) -> Value {
        self.get(&pod_path(pod))
    }

    /// Where the pod is bound now.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<String> {
        self.pod(pod)["spec"]["nodeName"].as_str().map(str::to_owned)
    }

    /// Binds the pod, as some other scheduler would.
    #[track_caller]
    pub fn bind(&self, pod: &str, node: &str) {
        let binding = json!({ "metadata": { "name": pod.rsplit('/').next() }, "target": { "name": node } });
        self.post(&format!("{}/binding", pod_path(pod)), &binding);
    }

    /// Waits for the pod to be bound, and returns its node.
    #[track_caller]
    pub fn wait_bound(&self, pod: &str) -> String {
        let pod = self.wait_until(&pod_path(pod), "bound", |pod| pod["spec"]["nodeName"].is_string());
        text(&pod["spec"]["nodeName"]).to_owned()
    }

    /// Waits until no pod of any namespace is unbound.
    #[track_caller]
    pub fn wait_all_bound(&self) {
        wait_for("every pod to be bound", || {
            match self.list("/api/v1/pods?fieldSelector=spec.nodeName%3D&limit=1").first() {
                Some(pod) => Err(format!("{} is not: {}", pod["metadata"]["name"], pod["status"])),
                None => Ok(()),
            }
        });
    }

    /// Waits for the pod to be marked `Unschedulable`, and returns the message.
    #[track_caller]
    pub fn wait_unschedulable(&self, pod: &str) -> String {
        fn message(pod: &Value) -> Option<&str> {
            let conditions = pod["status"]["conditions"].as_array()?;
            conditions.iter().find(|condition| condition["reason"] == "Unschedulable")?["message"].as_str()
        }
        let pod = self.wait_until(&pod_path(pod), "unschedulable", |pod| {
            let node = &pod["spec"]["nodeName"];
            assert!(node.is_null(), "{} was bound to {node}, but should not fit", pod["metadata"]["name"]);
            message(pod).is_some()
        });
        message(&pod).unwrap_or_default().to_owned()
    }

    /// The core `v1` events about the pod.
    #[track_caller]
    pub fn events_of(&self, pod: &str) -> Vec<Value> {
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        self.list(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name%3D{name}"))
    }

    #[track_caller]
    pub fn path_of(&self, object: &Value) -> String {
        format!("{}/{}", self.collection_of(object), text(&object["metadata"]["name"]))
    }

    #[track_caller]
    pub fn collection_of(&self, object: &Value) -> String {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        assert!(!version.is_empty() && !kind.is_empty(), "no apiVersion or no kind in {object}");
        let root = if version == "v1" { "/api/v1".to_owned() } else { format!("/apis/{version}") };
        let key = (version.to_owned(), kind.to_owned());
        let known = lock(&self.resources).get(&key).cloned();
        let resource = known.unwrap_or_else(|| self.discover(&root, kind));
        let plural = text(&resource["name"]);
        let path = if resource["namespaced"] == true {
            format!("{root}/namespaces/{}/{plural}", object["metadata"]["namespace"].as_str().unwrap_or("default"))
        } else {
            format!("{root}/{plural}")
        };
        lock(&self.resources).insert(key, resource);
        path
    }

    /// Waits, because a custom resource is served only a moment after its definition is created.
    fn discover(&self, root: &str, kind: &str) -> Value {
        wait_for(&format!("{root} to serve {kind}"), || {
            let group = self.find(root).ok_or("no such API group")?;
            let mut resources = group["resources"].as_array().into_iter().flatten();
            let found = resources.find(|resource| resource["kind"] == kind && !text(&resource["name"]).contains('/'));
            found.cloned().ok_or_else(|| "no such kind".to_owned())
        })
    }

    #[track_caller]
    fn expect_success(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Value {
        match self.build(method, path, content_type, body).and_then(|request| self.endpoint.fetch(request)) {
            Ok(response) if response.is_success() => response.json(),
            Ok(response) => panic!("{method} {path}: {} {}", response.status, response.body),
            Err(error) => panic!("{method} {path}: {error:#}"),
        }
    }

    fn build(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Request<Full<Bytes>>> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token))
            .header(header::USER_AGENT, "testbed")
            .header(header::CONTENT_TYPE, content_type);
        Ok(request.body(body.map(Value::to_string).unwrap_or_default().into())?)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Yields `{"type": …, "object": …}` until the server ends the watch. Panics if it stays silent for [`PATIENCE`].
pub struct Watch {
    lines: mpsc::Receiver<Vec<u8>>,
    reader: JoinHandle<()>,
}

impl Watch {
    /// `None` if nothing comes in time, or the watch has ended.
    pub fn next_within(&mut self, limit: Duration) -> Option<Value> {
        self.lines.recv_timeout(limit).ok().map(|line| decode(&line))
    }
}

impl Iterator for Watch {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(decode(&line)),
            Err(mpsc::RecvTimeoutError::Disconnected) => None,
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("the watch gave no event in {PATIENCE:?}"),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

fn decode(line: &[u8]) -> Value {
    serde_json::from_slice(line).expect("a watch event is JSON")
}
