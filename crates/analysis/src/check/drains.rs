//! The nodes that could be drained before a change, and can't be after it.
//!
//! A rollout moves pods, and an old obstacle with them. So what counts is not the node, but how many pods of a workload
//! stand in the way.

use std::collections::{BTreeMap, BTreeSet};

use saihai_manifests::WorkloadName;
use saihai_objects::Text;

use super::{Comparison, Locator, Regression, in_short};
use crate::audit::Severity;
use crate::drain::Fate;
use crate::{Result, World, abridged, counted};

#[derive(Default)]
struct Hindrance {
    pods: usize,
    nodes: BTreeSet<Text>,
    message: String,
    budget: Option<Text>,
}

/// By workload, and by the fate of its pods. That is `None` for a victim of preemption.
fn hindrances(world: &mut World) -> Result<BTreeMap<(WorkloadName, Option<Fate>), Hindrance>> {
    let mut found = BTreeMap::<_, Hindrance>::new();
    for drain in world.drain_each("node", &[])?.drains.into_iter().filter(|drain| !drain.safe) {
        let mut note = |key, message: &str, budget| {
            let hindrance = found.entry(key).or_insert_with(|| Hindrance {
                message: message.into(),
                budget,
                ..Hindrance::default()
            });
            hindrance.pods += 1;
            hindrance.nodes.extend(drain.nodes.iter().cloned());
        };
        for pod in drain.pods.iter().filter(|pod| !pod.outcome.is_harmless()) {
            let why = in_short(pod.message.as_deref().unwrap_or_default());
            let why = if pod.outcome == Fate::Unschedulable { "it would have nowhere to go" } else { why };
            note((pod.workload.clone(), Some(pod.outcome)), why, pod.budget.clone());
        }
        drain.preempted.iter().for_each(|victim| note((victim.workload.clone(), None), "it would be preempted", None));
    }
    Ok(found)
}

impl Comparison<'_> {
    pub(super) fn undrainable_nodes(&mut self, locator: &Locator<'_>) -> Result<Vec<Regression>> {
        let after = hindrances(&mut self.after.world)?;
        if after.is_empty() {
            return Ok(Vec::new());
        }
        let before = hindrances(&mut self.before.world)?;
        let stuck_before = BTreeSet::from_iter(before.values().flat_map(|hindrance| &hindrance.nodes));
        let mut found = Vec::new();
        for (key @ (workload, fate), Hindrance { pods, nodes, message, budget }) in &after {
            let nodes = Vec::from_iter(nodes.iter().filter(|node| !stuck_before.contains(node)));
            // A Job or a bare pod of the change ends by itself, as a hook or a test does.
            let is_passing = matches!(fate, Some(Fate::NotReplaced | Fate::NoController))
                && matches!(workload.kind.as_str(), "Job" | "CronJob" | "Pod");
            if nodes.is_empty() || is_passing || before.get(key).is_some_and(|earlier| earlier.pods >= *pods) {
                continue;
            }
            let message = format!(
                "{} can no longer be drained ({}) for a pod of it: {message}",
                counted(nodes.len(), "node"),
                abridged(&nodes, 3)
            );
            let mut regression = locator.regression("node-undrainable", Severity::Error, workload, message);
            let budget = budget.clone().map(|name| WorkloadName {
                kind: "PodDisruptionBudget".into(),
                name,
                ..workload.clone()
            });
            if let Some(&place) = budget.and_then(|budget| locator.places.get(&budget)) {
                regression.location = Some(place.clone());
            }
            found.push(regression);
        }
        Ok(found)
    }
}
