//! A whole cluster but for its kubelets, filled by the real controllers and the real scheduler.

mod kubelets;
pub mod manifests;

use std::collections::BTreeMap;
use std::process::{Command, Output};
use std::time::Duration;

use serde_json::Value;

pub use self::kubelets::Kubelets;
use crate::corpus::text;
use crate::{ADMIN, ControlPlane, Process, wait_for};

const CONTROLLERS: [&str; 9] = [
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "disruption",
    "resourcequota",
    "persistentvolume-binder",
    "nodelifecycle",
    "taint-eviction-controller",
];

/// Only the clocks differ from the defaults.
const QUICK_OUTAGES: [&str; 2] = ["--node-monitor-grace-period=15s", "--node-eviction-rate=50"];

/// The cluster is at rest once no pod has changed for so long.
const QUIET_PERIOD: Duration = Duration::from_millis(1500);

// Fields drop in order: the API server outlives its clients.
pub struct Platform {
    pub kubelets: Kubelets,
    pub controllers: Process,
    _scheduler: Process,
    pub plane: ControlPlane,
}

/// Of one workload, the pods that are not terminating.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pods {
    pub ready: usize,
    pub unschedulable: usize,
    pub other: usize,
}

impl Platform {
    /// `toleration_seconds` is how long pods stay on a node that is unreachable.
    pub fn start(toleration_seconds: u32) -> Self {
        let plane = ControlPlane::options()
            .flag(&format!("--default-unreachable-toleration-seconds={toleration_seconds}"))
            .start();
        let api = plane.client();
        api.create_all(manifests::nodes());
        manifests::foundations().iter().for_each(|object| _ = api.create(object));
        let mut command = plane.controller_manager_command(&CONTROLLERS);
        let controllers =
            Process::spawn("kube-controller-manager", command.args(["--secure-port=0", "--v=2"]).args(QUICK_OUTAGES));
        let (kubelets, _scheduler) = (Kubelets::start(&plane), plane.kube_scheduler(&Value::Null));
        // Pods are refused until their quota has a status.
        wait_for("the quotas", || {
            let quotas = api.list("/api/v1/resourcequotas");
            quotas.iter().all(|quota| quota["status"]["used"].is_object()).then_some(()).ok_or_else(String::new)
        });
        manifests::workloads().iter().for_each(|object| _ = api.create(object));
        let platform = Self { kubelets, controllers, _scheduler, plane };
        platform.wait_until_whole();
        platform
    }

    /// By `namespace/name` of the workload. DaemonSets are left out.
    pub fn census(&self) -> BTreeMap<String, Pods> {
        let mut census = BTreeMap::<String, Pods>::new();
        for pod in self.plane.client().list("/api/v1/pods") {
            let metadata = &pod["metadata"];
            if metadata["ownerReferences"][0]["kind"] == "DaemonSet" {
                continue;
            }
            let name =
                format!("{}/{}", text(&metadata["namespace"]), text(&metadata["labels"]["app.kubernetes.io/name"]));
            let (pods, conditions) = (census.entry(name).or_default(), pod["status"]["conditions"].as_array());
            let has = |test: fn(&Value) -> bool| conditions.into_iter().flatten().any(test);
            let count = if has(|own| own["type"] == "Ready" && own["status"] == "True") {
                &mut pods.ready
            } else if has(|own| own["reason"] == "Unschedulable") {
                &mut pods.unschedulable
            } else {
                &mut pods.other
            };
            *count += usize::from(metadata["deletionTimestamp"].is_null());
        }
        census
    }

    /// Waits until each workload's pods are as `is_done` wants them, and have stayed so for a while.
    #[track_caller]
    pub fn wait_for_rest(&self, is_done: impl Fn(&Value, Pods) -> bool) -> BTreeMap<String, Pods> {
        wait_for("the cluster to come to rest", || {
            let census = self.census();
            for workload in manifests::workloads().iter().filter(|workload| workload["kind"] != "DaemonSet") {
                let name = crate::corpus::key(workload);
                let pods = census.get(&name).copied().unwrap_or_default();
                if pods.other > 0 || !is_done(workload, pods) {
                    return Err(format!("{name} has {pods:?}"));
                }
            }
            std::thread::sleep(QUIET_PERIOD);
            if self.census() == census { Ok(census) } else { Err("pods keep changing".into()) }
        })
    }

    /// Until every pod is ready that has a pool to run in.
    #[track_caller]
    pub fn wait_until_whole(&self) -> BTreeMap<String, Pods> {
        self.wait_for_rest(|workload, pods| {
            let has_no_pool = workload["spec"]["template"]["spec"]["nodeSelector"]["pool"] == "reports";
            workload["spec"]["replicas"] == if has_no_pool { pods.unschedulable } else { pods.ready }
        })
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.plane.binary("kubectl"));
        command.current_dir(self.plane.folder()).arg("--kubeconfig").arg(self.plane.kubeconfig(ADMIN));
        command.arg("--cache-dir=kubectl-cache").args(arguments).output().expect("kubectl can be run")
    }
}
