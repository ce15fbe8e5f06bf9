//! The workloads, and how far each rollout gets.

use std::collections::{HashMap, HashSet};

use saihai_analysis::simulate::Simulation;
use saihai_analysis::{PartialView, Warning, WorkloadProgress, World};
use saihai_manifests::WorkloadName;
use saihai_objects::Text;
use serde::Serialize;
use serde_json::{Value, json};

use super::ObjectName;
use crate::Error;
use crate::reading::Reading;

const STALLED: &str = "Kubernetes sees no progress, although there is room. See `kubectl describe` of it and its pods.";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    Stuck,
    /// By a pause, a partition or `OnDelete`.
    HeldBack,
    /// It is short of its goal now, and reaches it.
    OnItsWay,
    /// It lacks pods, and the nodes may not be listed.
    Unknown,
    Complete,
}

#[derive(Serialize)]
pub struct WorkloadRow {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    state: State,
    pub wanted: usize,
    /// Its pods that are on nodes now.
    pub running: usize,
    /// Once the cluster has come to rest, as are the fields after it.
    updated: usize,
    old: usize,
    pending: usize,
    message: Option<String>,
}

/// The stuck ones first.
pub fn rows(world: &World, simulation: &Simulation, view: &PartialView) -> Vec<WorkloadRow> {
    let stalled = HashSet::<_>::from_iter(world.warnings.iter().flat_map(|warning| match warning {
        Warning::Stalled(workloads) => &workloads[..],
        _ => &[],
    }));
    let mut running = HashMap::<WorkloadName, usize>::new();
    let owners =
        world.cluster().placed_pods().filter(|pod| !pod.meta.is_terminating()).filter_map(|pod| world.owner_of(pod));
    owners.for_each(|owner| *running.entry(owner).or_default() += 1);
    let moving = HashSet::<&WorkloadName>::from_iter(simulation.pods.iter().map(|pod| &pod.workload));
    let row = |progress: &WorkloadProgress| {
        let &WorkloadProgress { wanted, updated, old, pending, .. } = progress;
        let own = WorkloadName {
            kind: progress.kind.clone(),
            namespace: progress.namespace.clone(),
            name: progress.name.clone(),
        };
        let (state, message) = match (progress.stuck, progress.complete) {
            (true, _) if !view.lacks_nodes() => (State::Stuck, progress.message.clone()),
            _ if stalled.contains(&own) => (State::Stuck, Some(STALLED.into())),
            (true, _) => (State::Unknown, None),
            (_, false) => (State::HeldBack, progress.message.clone()),
            _ if moving.contains(&own) => (State::OnItsWay, progress.message.clone()),
            _ => (State::Complete, progress.message.clone()),
        };
        let running = running.get(&own).copied().unwrap_or(0);
        let WorkloadName { kind, namespace, name } = own;
        WorkloadRow { kind, namespace, name, state, wanted, running, updated, old, pending, message }
    };
    let mut rows = Vec::from_iter(simulation.workloads.iter().map(row));
    rows.sort_by(|a, b| (a.state, &a.namespace, &a.name).cmp(&(b.state, &b.namespace, &b.name)));
    rows
}

pub fn workload(reading: &Reading<'_>, wanted: &ObjectName) -> Result<Value, Error> {
    let is_it = |kind: &Text, namespace: &Text, name: &Text| {
        (kind, namespace, name) == (&wanted.kind, &wanted.namespace, &wanted.name)
    };
    let row = reading.workloads.iter().find(|own| is_it(&own.kind, &own.namespace, &own.name));
    let row = row.ok_or_else(|| Error::NotFound(format!("{} {}/{}", wanted.kind, wanted.namespace, wanted.name)))?;
    let findings =
        Vec::from_iter(reading.audit.findings.iter().filter(|own| is_it(&own.kind, &own.namespace, &own.name)));
    // Otherwise it is known only as the owner that its pods name.
    let is_in_input =
        reading.dump.workloads.iter().any(|own| is_it(&own.kind.name().into(), &own.meta.namespace, &own.meta.name));
    Ok(json!({"workload": row, "findings": findings, "isInInput": is_in_input}))
}
