//! Asks the real kube-scheduler about one pod at a time, and reads the answers from its most detailed log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use saihai_testbed::corpus::{Answer, Case, Preemption, is_pending, key};
use saihai_testbed::{Client, ControlPlane, PATIENCE, Process, pod, pod_path};
use serde_json::{Value, json};

/// Between two looks at a log that has nothing new.
const PAUSE: Duration = Duration::from_millis(2);

pub struct Oracle<'a> {
    api: &'a Client,
    scheduler: Process,
    log: BufReader<File>,
}

/// The `namespace/name` in a field of a log entry.
fn pod_in(entry: &Value, field: &str) -> String {
    format!("{}/{}", text(&entry[field]["namespace"]), text(&entry[field]["name"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl<'a> Oracle<'a> {
    /// Creates the case's objects but for the pending pods, and starts kube-scheduler with its configuration.
    pub fn start(plane: &'a ControlPlane, case: &Case) -> anyhow::Result<Self> {
        let api = plane.client();
        for object in case.objects.iter().filter(|object| !is_pending(object)) {
            install(api, object);
        }
        let mut command = Command::new(plane.binary("kube-scheduler"));
        command.arg("--config").arg(plane.scheduler_config(&without_side_effects(case)));
        command.args(["--secure-port=0", "--v=10", "--logging-format=json"]);
        command.args(case.gates_flag());
        // Only preemption in the background logs its end. Later releases have it on.
        command
            .args((case.release.as_deref() == Some("1.32")).then_some("--feature-gates=SchedulerAsyncPreemption=true"));
        let scheduler = Process::try_spawn("kube-scheduler", &mut command)?.quiet();
        let log = BufReader::new(File::open(scheduler.log_path())?);
        Ok(Self { api, scheduler, log })
    }

    /// Stops kube-scheduler, and clears the cluster for another case.
    pub fn stop(self, case: &Case) {
        self.scheduler.kill();
        // Only a controller can finish deleting a namespace.
        for object in case.objects.iter().rev().filter(|object| !is_pending(object) && object["kind"] != "Namespace") {
            self.api.delete(&self.api.path_of(object));
        }
    }

    /// The answer for each pending pod, with the cluster put back after each.
    pub fn ask_each_alone(&mut self, case: &Case) -> anyhow::Result<BTreeMap<String, Answer>> {
        let mut answers = BTreeMap::new();
        for pod in case.objects.iter().filter(|object| is_pending(object)) {
            install(self.api, pod);
            let answer = self.answer(&key(pod))?;
            self.api.delete(&self.api.path_of(pod));
            for victim in answer.preemption.iter().flat_map(|preemption| &preemption.victims) {
                let victim = case.objects.iter().find(|object| object["kind"] == "Pod" && key(object) == *victim);
                let victim = victim.context("kube-scheduler preempted a pod that is not in the case")?;
                self.api.delete(&self.api.path_of(victim));
                install(self.api, victim);
            }
            if answer.message.is_none() || answer.preemption.is_some() {
                self.catch_up()?;
            }
            answers.insert(key(pod), answer);
        }
        Ok(answers)
    }

    /// Waits for the outcome of the pod's first attempt.
    pub fn answer(&mut self, pod: &str) -> anyhow::Result<Answer> {
        let mut answer = Answer::default();
        let mut victims = Vec::new();
        // Preemption runs in the background, so it may end before or after the failure is reported.
        let mut is_nominated = None;
        while is_nominated != Some(answer.preemption.is_some()) {
            let entry = self.next_entry().with_context(|| format!("no answer for {pod}"))?;
            if pod_in(&entry, "pod") != pod && pod_in(&entry, "preemptor") != pod {
                continue;
            }
            let node = text(&entry["node"]).to_owned();
            match text(&entry["msg"]) {
                "Plugin scored node for pod" if entry["score"] != 0 => {
                    let score = entry["score"].as_i64().context("a score is not a number")?;
                    answer.scores.entry(node).or_default().insert(text(&entry["plugin"]).to_owned(), score);
                }
                "Calculated node's final score for pod" => {
                    answer.scores.entry(node).or_default();
                }
                "Successfully bound pod to node" => {
                    let is_scored = !answer.scores.is_empty();
                    answer.feasible = if is_scored { answer.scores.keys().cloned().collect() } else { vec![node] };
                    break;
                }
                "Unable to schedule pod; no fit; waiting" | "Error scheduling pod; retrying" => {
                    answer.message.get_or_insert_with(|| text(&entry["err"]).to_owned());
                }
                "Updating pod condition and nominated node name" if is_nominated.is_none() => {
                    is_nominated = Some(!text(&entry["nominatedNodeName"]).is_empty());
                }
                // Up to 1.33 the entry does not tell the node.
                "Updating pod condition" if is_nominated.is_none() => {
                    let is_judged = |pod: &Value| {
                        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
                        conditions.any(|condition| condition["reason"] != "SchedulingGated")
                    };
                    let judged = self.api.wait_until(&pod_path(pod), "its condition", is_judged);
                    is_nominated = Some(judged["status"]["nominatedNodeName"].is_string());
                }
                "Preemptor Pod preempted victim Pod" => victims.push(pod_in(&entry, "victim")),
                "Async Preemption finished completely" => {
                    victims.sort();
                    answer.preemption = Some(Preemption { node, victims: victims.clone() });
                }
                _ => {}
            }
        }
        Ok(answer)
    }

    /// Waits until kube-scheduler has seen every change so far to the pods on nodes. It takes those in order, so it is
    /// enough to wait for one more, which is on a node that doesn't exist and so counts for nothing.
    pub fn catch_up(&mut self) -> anyhow::Result<()> {
        let marker = self.api.create(&pod("kube-system/marker").on("nowhere"));
        loop {
            let entry = self.next_entry()?;
            if entry["msg"] == "Add event for scheduled pod" && pod_in(&entry, "pod") == key(&marker) {
                self.api.delete(&self.api.path_of(&marker));
                return Ok(());
            }
        }
    }

    /// The next line that names a pod.
    fn next_entry(&mut self) -> anyhow::Result<Value> {
        let deadline = Instant::now() + PATIENCE;
        let mut line = Vec::new();
        while Instant::now() < deadline {
            self.log.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                ensure!(self.scheduler.is_running(), "kube-scheduler ended:\n{}", self.scheduler.log_tail());
                std::thread::sleep(PAUSE);
                continue;
            }
            // Most of the log is about HTTP requests, and not worth parsing.
            let whole_line = String::from_utf8(std::mem::take(&mut line))?;
            if whole_line.contains(r#""pod":{"#) || whole_line.contains(r#""preemptor":{"#) {
                return serde_json::from_str(&whole_line).with_context(|| format!("cannot read {whole_line}"));
            }
        }
        bail!("kube-scheduler has logged nothing about a pod for {PATIENCE:?}")
    }
}

/// The case's configuration, but binding no volume and allocating no device, so that none is taken from the next pod.
fn without_side_effects(case: &Case) -> Value {
    let mut config = case.config.clone().unwrap_or(json!({"profiles": [{}]}));
    config["percentageOfNodesToScore"] = json!(100);
    config["clientConnection"] = json!({"qps": 5000, "burst": 5000});
    for profile in config["profiles"].as_array_mut().into_iter().flatten() {
        for point in ["reserve", "preBind"] {
            profile["plugins"][point] = json!({"disabled": [{"name": "*"}]});
        }
    }
    config
}

/// Creates an object from a manifest or from its stored form. A running pod with a deletionTimestamp is left terminating.
pub fn install(api: &Client, object: &Value) {
    let is_terminating = object["metadata"]["deletionTimestamp"].is_string() && object["status"]["phase"] == "Running";
    let mut object = object.clone();
    if object["metadata"]["uid"].is_string() {
        remove_label_keys(&mut object);
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        for field in ["uid", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"] {
            metadata.remove(field);
        }
    }
    let path = api.path_of(&object);
    if object["kind"] == "Namespace" && api.find(&path).is_some() {
        api.replace(&object);
    } else {
        api.create(&object);
    }
    if is_terminating {
        let response = api.request("DELETE", &path, Some(&json!({"gracePeriodSeconds": 86400})));
        assert!(response.is_success(), "DELETE {path}: {}", response.body);
    }
}

/// A stored pod has these keys merged into its selectors, and the API server refuses to merge them again.
fn remove_label_keys(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("matchLabelKeys");
            fields.remove("mismatchLabelKeys");
            fields.values_mut().for_each(remove_label_keys);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_label_keys),
        _ => {}
    }
}
