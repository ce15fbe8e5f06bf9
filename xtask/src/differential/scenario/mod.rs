//! A random cluster with pending pods, from a seed.

mod alpha;
mod devices;
mod profile;
mod volumes;

use std::collections::BTreeMap;

use saihai_testbed::corpus::Case;
use saihai_testbed::generate::{Generator, NAMESPACES};
use saihai_testbed::priority_class;
use serde_json::{Value, json};

use super::judge::Judge;

/// The engine keeps sets of nodes in words of this many bits, so a larger cluster takes other paths.
pub const NODES_IN_A_WORD: usize = 64;

/// With more candidates than this, kube-scheduler's preemption tries a random sample.
const MAX_NODES: usize = 100;

/// A PriorityClass.
pub const NEVER_PREEMPTS: &str = "patient";

/// Any more running pods with anti-affinity would keep every pod out of a large cluster.
const RUNNING_PODS_WITH_AFFINITY: usize = 8;

pub fn node_name(index: usize) -> String {
    format!("n{index}")
}

/// Start times that differ leave preemption no ties to break at random.
pub fn start_time(order: usize) -> String {
    format!("2026-01-01T{:02}:{:02}:{:02}Z", order / 3600 % 24, order / 60 % 60, order % 60)
}

/// A case that has no answers yet.
pub fn generate(seed: u64, pending_pods: usize, judge: &Judge) -> Case {
    let is_large = seed % 3 == 1;
    let is_crowded = seed.is_multiple_of(2);
    let has_default_profile = seed.is_multiple_of(4);
    let random = &mut Generator::new(seed);

    let node_count = random.0.usize(if is_large { NODES_IN_A_WORD + 1..=MAX_NODES } else { 6..=14 });
    let names: Vec<String> = (0..node_count).map(node_name).collect();
    let mut objects = random.fixtures();
    let mut never_preempts = priority_class(NEVER_PREEMPTS, 10);
    never_preempts["preemptionPolicy"] = json!("Never");
    objects.push(never_preempts);
    objects.extend(budgets(random));
    objects.extend(volumes::storage(random, &names));
    objects.extend(devices::inventory(random, &names));

    let mut running = Vec::new();
    for name in &names {
        let mut node = random.node(name);
        node["status"]["images"] = random.images();
        running.extend(running_pods(random, &node, is_crowded));
        objects.push(node);
    }
    random.0.shuffle(&mut running);
    for (order, mut pod) in running.into_iter().enumerate() {
        pod["status"] = json!({"phase": "Running", "startTime": start_time(order)});
        if order >= RUNNING_PODS_WITH_AFFINITY {
            remove_from_spec(&mut pod, "affinity");
        }
        objects.push(pod);
    }

    for index in 0..pending_pods {
        let mut pod = any_pod(random, &format!("p{index}"));
        if is_crowded && random.odds(40) {
            set_priority(&mut pod, "high", 100);
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("3");
        }
        if random.odds(25) {
            objects.extend(volumes::add_claims(random, &mut pod));
        }
        if random.odds(25) {
            objects.push(devices::add_claim(random, &mut pod));
        }
        objects.push(pod);
    }
    let config = (!has_default_profile).then(|| profile::configuration(random));
    if judge.alpha_gates {
        alpha::add_to(random, &mut objects);
    }
    if !judge.serves_devices() {
        objects.retain(|object| object["apiVersion"] != devices::API);
        objects
            .iter_mut()
            .filter(|object| object["kind"] == "Pod")
            .for_each(|pod| remove_from_spec(pod, "resourceClaims"));
    }
    let release = (!judge.is_default()).then(|| judge.release().to_owned());
    let name = release.as_ref().map_or(format!("generated-{seed}"), |release| format!("generated-{release}-{seed}"));
    Case { name, release, feature_gates: judge.feature_gates(), config, objects, answers: BTreeMap::new() }
}

fn any_pod(random: &mut Generator, name: &str) -> Value {
    let mut pod = random.pod(name);
    // With the default grace period a victim stays terminating, so its preemptor gets no second answer.
    remove_from_spec(&mut pod, "terminationGracePeriodSeconds");
    if random.odds(20) {
        let mut container = |name: &str| {
            let requests = json!({"cpu": random.pick(&["50m", "400m"]), "memory": random.pick(&["32Mi", "700Mi"])});
            json!({"name": name, "image": "example.com/mid:1", "resources": {"requests": requests}})
        };
        let mut sidecar = container("sidecar");
        sidecar["restartPolicy"] = json!("Always");
        // An init container runs beside the sidecars that come before it.
        pod["spec"]["initContainers"] = json!([sidecar, container("setup")]);
    }
    pod
}

/// Pods that share a part of the node's CPUs: nearly all of them in a crowded cluster.
fn running_pods(random: &mut Generator, node: &Value, is_crowded: bool) -> Vec<Value> {
    let name = node["metadata"]["name"].as_str().unwrap_or_default();
    let cpu = node["status"]["allocatable"]["cpu"].as_str().unwrap_or_default();
    let millicores = cpu.trim_end_matches('m').parse().unwrap_or(0) * if cpu.ends_with('m') { 1 } else { 1000 };
    let count = random.pick(if is_crowded { &[2, 2, 3] } else { &[0, 1, 2] });
    let percent = random.0.u32(if is_crowded { 80..=90 } else { 10..=70 });
    let running_pod = |index| {
        let mut pod = any_pod(random, &format!("{name}-{index}"));
        let (class, priority) = random.pick(&[("low", 0), ("low", 0), ("medium", 10)]);
        set_priority(&mut pod, class, priority);
        pod["spec"]["nodeName"] = json!(name);
        let cpu = format!("{}m", millicores * percent / 100 / count);
        let memory = random.pick(&["64Mi", "900Mi"]);
        pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": cpu, "memory": memory});
        // These bear only on a pod that is being placed.
        for field in ["topologySpreadConstraints", "nodeSelector", "tolerations"] {
            remove_from_spec(&mut pod, field);
        }
        pod
    };
    (0..count).map(running_pod).collect()
}

fn budgets(random: &mut Generator) -> Vec<Value> {
    let mut budgets = Vec::new();
    for namespace in NAMESPACES {
        for app in ["web", "db"] {
            let allowed = random.pick(&[0, 0, 1]);
            budgets.push(json!({
                "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
                "metadata": {"name": app, "namespace": namespace},
                "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
                "status": {
                    "observedGeneration": 1, "disruptionsAllowed": allowed,
                    "desiredHealthy": 1, "currentHealthy": 1 + allowed, "expectedPods": 1 + allowed,
                },
            }));
        }
    }
    budgets
}

fn set_priority(pod: &mut Value, class: &str, priority: i32) {
    pod["spec"]["priorityClassName"] = json!(class);
    pod["spec"]["priority"] = json!(priority);
}

fn remove_from_spec(pod: &mut Value, field: &str) {
    if let Some(spec) = pod["spec"].as_object_mut() {
        spec.remove(field);
    }
}
