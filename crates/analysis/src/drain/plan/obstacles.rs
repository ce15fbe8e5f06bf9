//! What keeps nodes out of a plan, and what to change.

use std::collections::BTreeMap;

use saihai_objects::{Key, PodDisruptionBudget, Text};
use serde::Serialize;

use crate::World;
use crate::drain::{Drain, DrainedPod, Fate};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    /// A budget or a workload, as `Kind namespace/name`.
    pub object: String,
    /// Whether it is a budget that can never allow a disruption.
    pub blocks_for_ever: bool,
    pub message: String,
    pub fix: String,
    pub nodes: Vec<Text>,
}

impl Obstacle {
    fn new(object: impl ToString, message: impl Into<String>, fix: impl Into<String>) -> Self {
        let (object, message, fix) = (object.to_string(), message.into(), fix.into());
        Self { object, blocks_for_ever: false, message, fix, nodes: Vec::new() }
    }
}

impl World {
    /// One for each object, whatever the number of its nodes.
    pub(super) fn obstacles_in(&mut self, stuck: &[Drain]) -> Vec<Obstacle> {
        let mut by_object = BTreeMap::<String, Obstacle>::new();
        for drain in stuck {
            let troubled = drain.pods.iter().filter(|pod| !pod.outcome.is_harmless());
            let mut found = Vec::from_iter(troubled.filter_map(|pod| self.obstacle_of(pod, drain)));
            for victim in &drain.preempted {
                found.push(Obstacle::new(&victim.workload, "a pod of it is preempted to make room", "raise the surge"));
            }
            if found.is_empty() {
                found.extend(
                    drain.short.iter().map(|name| Obstacle::new(name, "it is left short of pods", "raise the surge")),
                );
            }
            for obstacle in found {
                let nodes = &mut by_object.entry(obstacle.object.clone()).or_insert(obstacle).nodes;
                nodes.extend(drain.nodes.first().filter(|node| nodes.last() != Some(node)).cloned());
            }
        }
        let mut obstacles = Vec::from_iter(by_object.into_values());
        obstacles.sort_by_key(|obstacle| !obstacle.blocks_for_ever);
        obstacles
    }

    /// `None` for a pod that only waits for another, which has an obstacle of its own.
    fn obstacle_of(&mut self, pod: &DrainedPod, drain: &Drain) -> Option<Obstacle> {
        let key = pod
            .budget
            .clone()
            .filter(|_| pod.outcome == Fate::Blocked)
            .map(|name| Key::new(pod.namespace.clone(), name));
        let budget = key.and_then(|key| self.cluster().get::<PodDisruptionBudget>(&key).cloned());
        if let Some(budget) = budget {
            if let Some(deadlock) = self.deadlock_of(&budget) {
                let object = format!("PodDisruptionBudget {}", budget.meta.key());
                let obstacle = Obstacle::new(object, deadlock.message(), deadlock.fix());
                return Some(Obstacle { blocks_for_ever: deadlock.is_for_ever(), ..obstacle });
            }
            let is_cause = |other: &DrainedPod| {
                other.budget.is_none() && other.workload == pod.workload && !other.outcome.is_harmless()
            };
            if drain.pods.iter().any(is_cause) {
                return None;
            }
        }
        let fix = match pod.outcome {
            Fate::Unschedulable => {
                "raise the surge; if none helps, the pod is tied to its node by a volume or a selector"
            }
            Fate::NoController => "give it a controller, or delete it first",
            Fate::NotReplaced => "let it finish first, or mend what keeps it from being replaced",
            Fate::ComesBack => "keep it from naming the node, or from tolerating the cordon",
            _ => "clear that first, or delete the pod by hand",
        };
        Some(Obstacle::new(&pod.workload, pod.message.clone().unwrap_or_default(), fix))
    }
}
