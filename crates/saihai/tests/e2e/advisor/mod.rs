//! `saihai advisor` with a real API server, controllers, scheduler, Prometheus and Alertmanager.

mod alerts;
mod records;
mod resizing;

use saihai_testbed::kubelet::{Kubelet, unix_now};
use saihai_testbed::prometheus::Backfill;
use saihai_testbed::{ADMIN, Client, ControlPlane, Process, namespace, node, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::*;

const POLICIES: &str = "/apis/saihai.dev/v1alpha1/namespaces/shop/sizingpolicies";

/// Two nodes of 4 CPUs and 16 GiB, in two zones.
struct Shop {
    _kubelet: Kubelet,
    _controllers: [Process; 2],
    plane: ControlPlane,
}

/// Its one container, `app`, has one CPU and 1000 MiB.
fn workload(kind: &str, name: &str, replicas: usize) -> Value {
    let resources = json!({"requests": {"cpu": "1", "memory": "1000Mi"}, "limits": {"memory": "1000Mi"}});
    let spec = json!({"containers": [{"name": "app", "image": "app", "resources": resources}], "terminationGracePeriodSeconds": 0});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

/// For four days each of these workloads has used 100m and 200 MiB.
fn history(names: &[&str]) -> Backfill {
    let (mut past, end) = (Backfill::new().unwrap(), unix_now());
    for name in names {
        let labels = format!(r#"{{namespace="shop",pod="{name}",container="app"}}"#);
        let times = || (end - 4 * 86_400..end).step_by(120);
        let cpu = times().map(|time| (time, 0.1 * (time - end + 400_000) as f64));
        past.add(&format!("container_cpu_usage_seconds_total{labels}"), cpu).unwrap();
        past.add(&format!("container_memory_working_set_bytes{labels}"), times().map(|time| (time, 209_715_200.0)))
            .unwrap();
    }
    past
}

impl Shop {
    fn open(workloads: &[Value]) -> Self {
        let plane = ControlPlane::start();
        plane.client().apply_yaml(&saihai(&["crds"]).success().stdout);
        plane.client().create_all([namespace("shop"), node("n1").zone("a").build(), node("n2").zone("b").build()]);
        plane.client().create_all(workloads.iter().cloned());
        let controllers = plane.controller_manager(&["deployment", "replicaset", "statefulset", "disruption"]);
        let shop = Self {
            _kubelet: Kubelet::start(&plane),
            _controllers: [controllers, plane.kube_scheduler(&Value::Null)],
            plane,
        };
        let wanted: u64 = workloads.iter().filter_map(|workload| workload["spec"]["replicas"].as_u64()).sum();
        let running = "/api/v1/pods?fieldSelector=status.phase%3DRunning";
        wait_until("the pods run", || shop.api().list(running).len() as u64 == wanted);
        shop
    }

    fn api(&self) -> &Client {
        self.plane.client()
    }

    fn advisor(&self, flags: &[&str]) -> Scheduler {
        let mut command = command();
        command.args([
            "advisor",
            "run",
            "--survey-interval=2s",
            "--sample-interval=1s",
            "--leader-elect=false",
            "--kubeconfig",
        ]);
        Scheduler::spawn(command.arg(self.plane.kubeconfig(ADMIN)).args(flags)).ready()
    }

    /// It has the name of the workload that it selects, and a quiet period of two seconds.
    fn policy(&self, name: &str, fields: Value) {
        let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "quietPeriodSeconds": 2});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let metadata = json!({"namespace": "shop", "name": name});
        self.api().apply(
            &json!({"apiVersion": "saihai.dev/v1alpha1", "kind": "SizingPolicy", "metadata": metadata, "spec": spec}),
        );
    }

    fn pods(&self, name: &str) -> Vec<Value> {
        self.api().list(&format!("/api/v1/namespaces/shop/pods?labelSelector=app%3D{name}"))
    }

    /// The least first.
    fn mib(&self, name: &str) -> Vec<u32> {
        let of = |pod: &Value| {
            pod["spec"]["containers"][0]["resources"]["limits"]["memory"]
                .as_str()
                .unwrap()
                .trim_end_matches("Mi")
                .parse()
                .unwrap()
        };
        let mut all = Vec::from_iter(self.pods(name).iter().map(of));
        all.sort();
        all
    }

    #[track_caller]
    fn wait_for_mib(&self, name: &str, expected: &[u32]) {
        wait_for(&format!("{name} to have {expected:?}"), || {
            let policy = self.api().find(&format!("{POLICIES}/{name}")).unwrap_or_default();
            if self.mib(name) == expected { Ok(()) } else { Err(format!("{:?}, {}", self.mib(name), policy["status"])) }
        });
    }

    /// Waits until the policy's first workload has this state, and `text` in its message.
    #[track_caller]
    fn wait_for_state(&self, policy: &str, state: &str, text: &str) -> Value {
        wait_for(&format!("{policy} to be {state} with {text:?}"), || {
            let status = self.api().get(&format!("{POLICIES}/{policy}"))["status"].take();
            let first = &status["workloads"][0];
            let is_so =
                first["state"] == state && first["message"].as_str().is_some_and(|message| message.contains(text));
            if is_so { Ok(status) } else { Err(status.to_string()) }
        })
    }

    fn deployment(&self, name: &str) -> Value {
        self.api().get(&format!("/apis/apps/v1/namespaces/shop/deployments/{name}"))
    }
}
