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

/// What holds a pod. It is `None` for a lack of room, be the pod Pending, preempted or waiting for one that is Pending.
type Kind = Option<Fate>;

fn hindrances(world: &mut World) -> Result<BTreeMap<(WorkloadName, Kind), Hindrance>> {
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
        let homeless = drain.pods.iter().filter(|pod| pod.outcome == Fate::Unschedulable).map(|pod| &pod.workload);
        let homeless = BTreeSet::from_iter(homeless);
        for pod in drain.pods.iter().filter(|pod| !pod.outcome.is_harmless()) {
            if homeless.contains(&pod.workload) {
                note((pod.workload.clone(), None), "it would have nowhere to go", None);
            } else {
                let why = in_short(pod.message.as_deref().unwrap_or_default());
                note((pod.workload.clone(), Some(pod.outcome)), why, pod.budget.clone());
            }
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
        for (key @ (workload, kind), Hindrance { pods, nodes, message, budget }) in &after {
            // A surge mends a lack of room, but not a new obstacle of another kind on the same node.
            let is_new_kind = kind.is_some() && !before.contains_key(key);
            let nodes =
                Vec::from_iter(nodes.iter().filter(|node| is_new_kind || !stuck_before.contains(node)).cloned());
            let is_chance = kind.is_none() && !locator.changes_demand;
            if nodes.is_empty() || is_chance || before.get(key).is_some_and(|earlier| earlier.pods >= *pods) {
                continue;
            }
            let (count, some) = (counted(nodes.len(), "node"), abridged(&nodes, 3));
            let message = format!("a pod of it would hold up the drain of {count} ({some}): {message}");
            let regression = locator.regression("node-undrainable", Severity::Error, workload, message);
            let budget = budget.clone().map(|name| WorkloadName {
                kind: "PodDisruptionBudget".into(),
                name,
                ..workload.clone()
            });
            let of_budget = budget.and_then(|budget| locator.places.get(&budget).copied()).cloned();
            found.push(Regression { nodes, location: of_budget.or(regression.location), ..regression });
        }
        Ok(found)
    }
}
