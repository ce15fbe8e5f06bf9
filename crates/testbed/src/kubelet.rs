//! Stand-ins for the kubelets and for metrics-server, as far as resizing pods needs them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::corpus::text;
use crate::{ADMIN, Client, ControlPlane, pod_path};

/// On a pod, the reason that the kubelet gives in place of resizing it, such as `Infeasible`.
pub const REFUSAL_LABEL: &str = "test/resize";
/// On a pod whose status the test writes by itself.
pub const UNTENDED_LABEL: &str = "test/untended";
const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";

pub fn unix_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64)
}

fn now() -> String {
    jiff::Timestamp::from_second(unix_now()).unwrap_or_default().to_string()
}

/// For a pod of a list too, which has no `kind`.
pub fn path_of(pod: &Value) -> String {
    pod_path(&format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"])))
}

/// Starts each pod that has a node, and gives its containers what its spec says. It stops when it is dropped.
pub struct Kubelet {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Kubelet {
    pub fn start(plane: &ControlPlane) -> Self {
        let (api, is_stopped) = (plane.client().with_token(&plane.token(ADMIN)), Arc::new(AtomicBool::new(false)));
        let stop = Arc::clone(&is_stopped);
        let thread = thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName!%3D,status.phase!%3DFailed&labelSelector=!{UNTENDED_LABEL}")).iter().for_each(|pod| tend(&api, pod));
                thread::sleep(Duration::from_millis(200));
            }
        });
        Self { is_stopped, thread: Some(thread) }
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A write that fails is made again on the next round.
fn tend(api: &Client, pod: &Value) {
    let (metadata, old) = (&pod["metadata"], &pod["status"]);
    let container = &pod["spec"]["containers"][0];
    let mut own = old["containerStatuses"][0].clone();
    // No test has the time for a pod to have been ready for long.
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let mut conditions = vec![ready];
    if own.is_null() {
        let state = json!({"running": {"startedAt": metadata["creationTimestamp"]}});
        own = json!({"name": container["name"], "image": "app", "imageID": "", "ready": true, "restartCount": 0, "state": state});
    }
    match metadata["labels"][REFUSAL_LABEL].as_str() {
        Some(reason) if own["resources"].is_object() && own["resources"] != container["resources"] => {
            conditions.push(
                json!({"type": "PodResizePending", "status": "True", "reason": reason, "message": "says the kubelet"}),
            );
        }
        _ => own["resources"] = container["resources"].clone(),
    }
    if own != old["containerStatuses"][0] || old["conditions"].as_array().map(Vec::len) != Some(conditions.len()) {
        let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [own]});
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        _ = api.try_request("PATCH", &format!("{}/status", path_of(pod)), Some(&patch));
    }
}

/// Has the pod's first container run out of memory just now, and start again.
pub fn oom_kill(api: &Client, pod: &Value) {
    let path = path_of(pod);
    let mut own = api.get(&path)["status"]["containerStatuses"][0].take();
    own["lastState"] = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": now()}});
    api.patch_status(&path, &json!({"containerStatuses": [own]}));
}

/// The API server itself then serves the list that metrics-server would.
pub fn install_metrics_api(api: &Client) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    api.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "metrics.k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodMetrics", "plural": "pods"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    crate::wait_until("the metrics API", || api.request("GET", &format!("{METRICS}/pods"), None).is_success());
}

/// For the pod's first container.
pub fn report_usage(api: &Client, pod: &Value, cpu: &str, memory: &str) {
    let container = json!({"name": pod["spec"]["containers"][0]["name"], "usage": {"cpu": cpu, "memory": memory}});
    api.apply(&json!({
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]},
        "timestamp": jiff::Timestamp::now().to_string(),
        "window": "15s",
        "containers": [container],
    }));
}
