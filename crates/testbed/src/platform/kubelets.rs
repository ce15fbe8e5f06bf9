//! A stand-in for every node's kubelet: it renews the node's lease, starts its pods, and lets deleted ones go.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use crate::corpus::text;
use crate::https::lock;
use crate::kubelet::path_of;
use crate::{ADMIN, Client, ControlPlane};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    down: Mutex<BTreeSet<String>>,
}

/// They stop when this is dropped.
pub struct Kubelets {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

type Chore = fn(&Client, &BTreeSet<String>);

impl Kubelets {
    pub fn start(plane: &ControlPlane) -> Self {
        let shared = Arc::new(Shared::default());
        let repeat = |(chore, millis): (Chore, u64)| {
            let (api, shared) = (plane.client().with_token(&plane.token(ADMIN)), Arc::clone(&shared));
            thread::spawn(move || {
                while !shared.is_stopped.load(Ordering::Relaxed) {
                    let down = lock(&shared.down).clone();
                    chore(&api, &down);
                    thread::sleep(Duration::from_millis(millis));
                }
            })
        };
        let threads = [(renew_leases as Chore, 2000), (tend_pods, 300)].map(repeat).into();
        Self { shared, threads }
    }

    /// From now on these nodes say nothing.
    pub fn silence(&self, nodes: &[String]) {
        lock(&self.shared.down).extend(nodes.iter().cloned());
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// A write that fails is made again on the next round.
fn renew_leases(api: &Client, down: &BTreeSet<String>) {
    let spec = json!({"renewTime": format!("{:.6}", jiff::Timestamp::now())});
    for node in api.list("/api/v1/nodes") {
        let name = text(&node["metadata"]["name"]);
        let lease = json!({"metadata": {"name": name}, "spec": spec});
        let is_missing =
            || api.try_request("PATCH", &format!("{LEASES}/{name}"), Some(&lease)).is_ok_and(|own| own.status == 404);
        if !down.contains(name) && is_missing() {
            _ = api.try_request("POST", LEASES, Some(&lease));
        }
    }
}

fn tend_pods(api: &Client, down: &BTreeSet<String>) {
    let pods = api.list("/api/v1/pods?fieldSelector=spec.nodeName!%3D&resourceVersion=0");
    for pod in pods.iter().filter(|pod| !down.contains(text(&pod["spec"]["nodeName"]))) {
        let metadata = &pod["metadata"];
        if metadata["deletionTimestamp"].is_string() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            _ = api.try_request("DELETE", &path_of(pod), Some(&options));
        } else if pod["status"]["phase"] == "Pending" {
            let since = &metadata["creationTimestamp"];
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
            let status = json!({"phase": "Running", "startTime": since, "conditions": [ready]});
            let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
            _ = api.try_request("PATCH", &format!("{}/status", path_of(pod)), Some(&patch));
        }
    }
}
