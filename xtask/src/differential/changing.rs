//! Asks both schedulers about one pod after another while the cluster changes. saihai reads it from the API server.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::bail;
use saihai_testbed::corpus::{Answer, Case, is_pending, key};
use saihai_testbed::generate::{Generator, ZONE};
use saihai_testbed::{ADMIN, Client, ControlPlane, node_path, pod, pod_path};
use serde_json::{Value, json};

use super::at_rest;
use super::oracle::Oracle;
use super::scenario::{NEVER_PREEMPTS, node_name, start_time};
use crate::cargo;

/// For kube-scheduler's watches of nodes and volumes to catch up with a change.
const SETTLE: Duration = Duration::from_millis(60);

/// What is dropped from a pod, one part at a time, to see whether a difference stays.
const PARTS: [&str; 11] = [
    "/spec/affinity/nodeAffinity",
    "/spec/affinity/podAffinity",
    "/spec/affinity/podAntiAffinity",
    "/spec/topologySpreadConstraints",
    "/spec/tolerations",
    "/spec/nodeSelector",
    "/spec/initContainers",
    "/spec/volumes",
    "/spec/resourceClaims",
    "/spec/containers/0/ports",
    "/spec/containers/0/resources",
];

/// Sends the case's pending pods again, and this time they stay. Returns the answers, if both agree on all.
pub fn compare<'a>(
    plane: &'a ControlPlane,
    oracle: &mut Oracle<'a>,
    binary: &Path,
    case: &Case,
    seed: u64,
) -> anyhow::Result<Vec<Answer>> {
    let mut config = case.config.clone().unwrap_or(json!({"profiles": [{}]}));
    config["profiles"][0]["plugins"]["multiPoint"]["disabled"] = json!([{"name": "SchedulingGates"}]);
    let mut run = Run {
        api: plane.client(),
        oracle,
        binary,
        kubeconfig: plane.kubeconfig(ADMIN),
        config: plane.scheduler_config(&config),
        gates_flag: case.gates_flag(),
        random: Generator::new(seed),
        node_count: case.objects.iter().filter(|object| object["kind"] == "Node").count(),
        // The case has fewer running pods than objects.
        pods_started: case.objects.len(),
    };
    let mut answers = Vec::new();
    for (step, pod) in case.objects.iter().filter(|object| is_pending(object)).enumerate() {
        run.change_something(step);
        let pod = run.next_pod(pod, step);
        let Comparison { answer, differences } = run.compare(&pod)?;
        if !differences.is_empty() {
            let folder = cargo::root().join("target/differences").join(format!("{}-changing", case.name));
            let (pod, differences) = run.shrink(pod, differences)?;
            run.save(&folder)?;
            bail!(
                "pod {step} differs:\n  {}\nthe smallest pod that shows it: {pod:#}\nthe cluster is in {}",
                differences.join("\n  "),
                folder.display()
            );
        }
        run.carry_out(&pod, &answer);
        answers.push(answer);
    }
    Ok(answers)
}

struct Run<'a, 'plane> {
    api: &'a Client,
    oracle: &'a mut Oracle<'plane>,
    binary: &'a Path,
    kubeconfig: PathBuf,
    /// Without SchedulingGates, so that saihai judges a pod that kube-scheduler is still kept from.
    config: PathBuf,
    /// The release needs no flag: saihai asks the API server.
    gates_flag: Option<String>,
    random: Generator,
    node_count: usize,
    pods_started: usize,
}

struct Comparison {
    /// kube-scheduler's.
    answer: Answer,
    differences: Vec<String>,
}

impl Run<'_, '_> {
    fn change_something(&mut self, step: usize) {
        let node = node_name(self.random.0.usize(..self.node_count));
        match self.random.0.u8(..10) {
            0 | 1 => {
                self.api.patch(&node_path(&node), &json!({"metadata": {"labels": self.random.node_labels()}}));
            }
            2 => {
                if let Some(path) = self.some_pod_on(&node) {
                    self.api.delete(&path);
                }
            }
            3 | 4 => {
                if let Some(path) = self.some_pod_on(&node) {
                    self.start_resize(&path);
                }
            }
            5 if step.is_multiple_of(3) => self.nominate(&format!("nominee-{step}"), &node),
            _ => {}
        }
    }

    fn some_pod_on(&mut self, node: &str) -> Option<String> {
        let pods = self.api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"));
        self.random.0.choice(&pods).map(|pod| pod_path(&key(pod)))
    }

    /// As a kubelet reports a resize that is under way.
    fn start_resize(&mut self, path: &str) {
        let held = json!({"cpu": self.random.pick(&["50m", "2"])});
        let status = json!({
            "name": "main", "image": "x", "imageID": "", "ready": true, "restartCount": 0,
            "allocatedResources": held, "resources": {"requests": held},
        });
        self.api.patch_status(path, &json!({"containerStatuses": [status]}));
    }

    /// The pod fits nowhere and may not preempt, so it keeps its nomination.
    fn nominate(&self, name: &str, node: &str) {
        let nominee = pod(name).label("app", "web").cpu("1").priority_class(NEVER_PREEMPTS);
        self.api.create(&nominee.node_selector("no", "where"));
        self.api.wait_unschedulable(name);
        self.api.patch_status(&pod_path(name), &json!({"nominatedNodeName": node}));
    }

    fn next_pod(&mut self, like: &Value, step: usize) -> Value {
        let mut pod = like.clone();
        pod["metadata"]["name"] = json!(format!("again-{step}"));
        pod["spec"]["schedulingGates"] = json!([{"name": "example.com/wait"}]);
        if pod["spec"]["volumes"].is_null() && self.random.odds(15) {
            let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            pod["spec"]["volumes"] =
                json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]);
        }
        pod
    }

    /// Does the controllers' work for an ephemeral volume: a claim that the pod owns, bound to a disk in one zone.
    fn provision(&mut self, pod: &Value, mut spec: Value) {
        let meta = &pod["metadata"];
        let zone = json!({"key": ZONE, "operator": "In", "values": [self.random.pick(&["a", "b"])]});
        let disk = json!({
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/x"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        });
        self.api.create(
            &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": meta["uid"]}, "spec": disk}),
        );
        spec["volumeName"] = meta["uid"].clone();
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": true});
        let metadata = json!({
            "name": format!("{}-scratch", meta["name"].as_str().unwrap_or_default()), "namespace": meta["namespace"],
            "annotations": {"pv.kubernetes.io/bind-completed": "yes"}, "ownerReferences": [owner],
        });
        self.api
            .create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}));
    }

    /// Asks saihai while the pod is gated, and then lets kube-scheduler have it.
    fn compare(&mut self, manifest: &Value) -> anyhow::Result<Comparison> {
        let created = self.api.create(manifest);
        if let Some(claim) = manifest.pointer("/spec/volumes/0/ephemeral/volumeClaimTemplate/spec") {
            self.provision(&created, claim.clone());
        }
        let name = key(manifest);
        let report = at_rest::explain(self.binary, |command| {
            command.args(&self.gates_flag);
            command.arg(&name).arg("--config").arg(&self.config).arg("--kubeconfig").arg(&self.kubeconfig)
        })?;
        self.oracle.catch_up()?;
        std::thread::sleep(SETTLE);
        self.api.patch(&pod_path(&name), &json!({"spec": {"schedulingGates": null}}));
        let answer = self.oracle.answer(&name)?;
        Ok(Comparison { differences: answer.differences(&report["pods"][0]), answer })
    }

    /// Does the kubelet's part: the victims end, and the pod starts. A pod that fits nowhere is deleted.
    fn carry_out(&mut self, pod: &Value, answer: &Answer) {
        let name = key(pod);
        if let Some(preemption) = &answer.preemption {
            self.api.bind(&name, &preemption.node);
            for victim in &preemption.victims {
                self.api.delete(&pod_path(victim));
            }
        } else if answer.feasible.is_empty() {
            self.api.delete(&pod_path(&name));
            return;
        }
        self.pods_started += 1;
        self.api.patch_status(&pod_path(&name), &json!({"startTime": start_time(self.pods_started)}));
    }

    fn shrink(&mut self, mut pod: Value, mut differences: Vec<String>) -> anyhow::Result<(Value, Vec<String>)> {
        self.api.delete(&pod_path(&key(&pod)));
        for (index, part) in PARTS.into_iter().enumerate() {
            let mut smaller = pod.clone();
            smaller["metadata"]["name"] = json!(format!("smaller-{index}"));
            let Some(dropped) = smaller.pointer_mut(part) else { continue };
            *dropped = Value::Null;
            let comparison = self.compare(&smaller)?;
            self.api.delete(&pod_path(&key(&smaller)));
            if !comparison.differences.is_empty() {
                (pod, differences) = (smaller, comparison.differences);
            }
        }
        Ok((pod, differences))
    }

    fn save(&self, folder: &Path) -> anyhow::Result<()> {
        let snapshot =
            cargo::output(Command::new(self.binary).args(["snapshot", "--kubeconfig"]).arg(&self.kubeconfig))?;
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join("cluster.json"), snapshot)?;
        std::fs::copy(&self.config, folder.join("config.json"))?;
        Ok(())
    }
}
