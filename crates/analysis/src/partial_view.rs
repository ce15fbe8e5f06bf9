//! Answers for a user who may not list the nodes, or the pods of other namespaces.
//!
//! The cluster's scheduler sees everything, so what it wrote on a pod counts for more than what we work out from a part.

use std::collections::BTreeMap;

use saihai_manifests::{Dump, Warning};
use saihai_objects::{Key, Kind, Node, Pod, Text};

use crate::explain::{ExplainedPod, Explanation};
use crate::simulate::Simulation;
use crate::{Error, Outcome, Result};

const UNKNOWN: &str = "whether it fits is unknown, because listing nodes is forbidden";

pub struct PartialView {
    lacks_nodes: bool,
    /// The message in the `PodScheduled` condition of each pod that waits. Empty if nothing is hidden.
    verdicts: BTreeMap<Key, Text>,
}

impl PartialView {
    pub fn of(dump: &Dump) -> Self {
        let is_forbidden = |wanted: Kind| {
            let mut warnings = dump.warnings.iter();
            warnings.any(|warning| matches!(warning, Warning::Forbidden { kind: Some(kind), .. } if *kind == wanted))
        };
        // Files may supply the nodes.
        let lacks_nodes = is_forbidden(Kind::Node) && dump.all::<Node>().next().is_none();
        let mut verdicts = BTreeMap::new();
        if lacks_nodes || is_forbidden(Kind::Pod) {
            for pod in dump.all::<Pod>().filter(|pod| !pod.is_bound()) {
                let Some(condition) = pod.status.condition("PodScheduled") else { continue };
                // A snapshot keeps the reason alone.
                let verdict = [&condition.message, &condition.reason].into_iter().find(|text| !text.is_empty());
                verdicts.extend(verdict.map(|verdict| (pod.meta.key(), verdict.clone())));
            }
        }
        Self { lacks_nodes, verdicts }
    }

    pub fn lacks_nodes(&self) -> bool {
        self.lacks_nodes
    }

    pub fn require_nodes(&self) -> Result<()> {
        if self.lacks_nodes { Err(Error::NodesForbidden) } else { Ok(()) }
    }

    pub fn correct_explanation(&self, explanation: &mut Explanation) {
        explanation.pods.iter_mut().for_each(|pod| self.correct_pod(pod));
    }

    pub fn correct_pod(&self, pod: &mut ExplainedPod) {
        let verdict = self.verdict(&pod.namespace, &pod.name);
        let seems_to_fit = pod.outcome == Outcome::Fits || pod.preemption.is_some();
        match (pod.outcome, verdict) {
            (Outcome::Running, _) if self.lacks_nodes => {
                pod.summary = format!("runs on {}.", pod.node.as_deref().unwrap_or_default());
            }
            (Outcome::Running | Outcome::Gated, _) => {}
            (_, Some(verdict)) if self.lacks_nodes || seems_to_fit => {
                let outcome = if seems_to_fit { Outcome::Unschedulable } else { pod.outcome };
                withdraw_judgement(pod, outcome, verdict);
                pod.summary = format!("is Pending, and its scheduler says: {verdict}");
            }
            (_, Some(verdict)) => pod.notes.push(format!("Its scheduler says: {verdict}")),
            (Outcome::Unschedulable, None) if self.lacks_nodes => {
                withdraw_judgement(pod, Outcome::Unsupported, UNKNOWN);
                pod.summary = format!("is Pending, and no scheduler has said why; {UNKNOWN}.");
            }
            (_, None) => {}
        }
    }

    pub fn correct_simulation(&self, simulation: &mut Simulation) {
        if !self.lacks_nodes {
            return;
        }
        for pod in simulation.pods.iter_mut().filter(|pod| pod.outcome == Outcome::Unschedulable) {
            let verdict = self.verdict(&pod.namespace, &pod.name);
            pod.message = Some(verdict.unwrap_or(UNKNOWN).into());
            if verdict.is_none() {
                pod.outcome = Outcome::Unsupported;
            }
        }
    }

    fn verdict(&self, namespace: &Text, name: &Text) -> Option<&str> {
        self.verdicts.get(&Key::new(namespace.clone(), name.clone())).map(Text::as_str)
    }
}

fn withdraw_judgement(pod: &mut ExplainedPod, outcome: Outcome, message: &str) {
    pod.outcome = outcome;
    pod.message = Some(message.into());
    pod.node = None;
    pod.preemption = None;
    pod.feasible_nodes = 0;
    pod.nodes = Default::default();
    pod.nodes_omitted = 0;
    pod.causes.clear();
    pod.fixes.clear();
    pod.notes.clear();
}
