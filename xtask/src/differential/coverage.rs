//! Shows that the random clusters test what they are meant to. Each feature in turn is hidden from saihai alone, and
//! the answers that then differ from kube-scheduler's are those that the feature bears on.

use std::path::Path;

use saihai_testbed::corpus::{Answer, Case};
use serde_json::Value;

use super::at_rest;
use super::scenario::{NODES_IN_A_WORD, node_name};

struct Feature {
    name: &'static str,
    hide: fn(&mut Case),
}

const FEATURES: [Feature; 11] = [
    Feature { name: "images", hide: |case| remove_field(case, "/status", "images") },
    Feature {
        name: "disruption budgets",
        hide: |case| case.objects.retain(|object| object["kind"] != "PodDisruptionBudget"),
    },
    Feature { name: "sidecars", hide: |case| remove_field(case, "/spec/initContainers/0", "restartPolicy") },
    Feature { name: "delayed volumes", hide: |case| remove_field(case, "/spec", "volumes") },
    Feature { name: "devices", hide: |case| remove_field(case, "/spec", "resourceClaims") },
    Feature { name: "other profiles", hide: |case| case.config = None },
    Feature { name: "nodes past the 64th", hide: keep_first_nodes },
    Feature { name: "device taints", hide: |case| turn_off(case, "DRADeviceTaints") },
    Feature { name: "partitions", hide: |case| turn_off(case, "DRAPartitionableDevices") },
    Feature { name: "extended resources", hide: |case| turn_off(case, "DRAExtendedResource") },
    Feature { name: "storage scores", hide: |case| turn_off(case, "StorageCapacityScoring") },
];

fn turn_off(case: &mut Case, gate: &str) {
    case.feature_gates.remove(gate);
}

fn remove_field(case: &mut Case, parent: &str, field: &str) {
    for fields in case.objects.iter_mut().filter_map(|object| object.pointer_mut(parent)?.as_object_mut()) {
        fields.remove(field);
    }
}

fn keep_first_nodes(case: &mut Case) {
    let kept: Vec<Value> = (0..NODES_IN_A_WORD).map(|index| node_name(index).into()).collect();
    case.objects.retain(|object| object["kind"] != "Node" || kept.contains(&object["metadata"]["name"]));
    case.objects.retain(|object| object.pointer("/spec/nodeName").is_none_or(|node| kept.contains(node)));
}

#[derive(Default)]
struct Count {
    clusters: usize,
    answers: usize,
}

#[derive(Default)]
pub struct Coverage([Count; FEATURES.len()]);

impl Coverage {
    pub fn add(&mut self, binary: &Path, case: &Case) -> anyhow::Result<()> {
        for (feature, count) in FEATURES.iter().zip(&mut self.0) {
            let mut without = case.clone();
            (feature.hide)(&mut without);
            if without != *case {
                count.clusters += 1;
                count.answers += case.differences(&at_rest::explain_case(binary, &without)?).len();
            }
        }
        Ok(())
    }

    pub fn print(&self) {
        println!("\n{:<20} {:>8}  answers at rest that it bears on", "feature", "clusters");
        for (feature, count) in FEATURES.iter().zip(&self.0).filter(|(_, count)| count.clusters > 0) {
            println!("{:<20} {:>8}  {}", feature.name, count.clusters, count.answers);
        }
    }
}

/// How many answers there are of each kind.
pub fn outcomes<'a>(answers: impl IntoIterator<Item = &'a Answer>) -> String {
    let answers: Vec<&Answer> = answers.into_iter().collect();
    let fitting = answers.iter().filter(|answer| !answer.feasible.is_empty()).count();
    let preempting = answers.iter().filter(|answer| answer.preemption.is_some()).count();
    let rejected = answers.len() - fitting - preempting;
    let scores: usize = answers.iter().flat_map(|answer| answer.scores.values()).map(|scores| scores.len()).sum();
    format!("{fitting} pods fit (with {scores} plugin scores), {preempting} preempt, {rejected} fit nowhere")
}
