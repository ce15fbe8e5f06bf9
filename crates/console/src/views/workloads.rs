//! The workloads, and how far each rollout gets.

use std::collections::HashMap;

use saihai_analysis::simulate::Simulation;
use saihai_analysis::{WorkloadProgress, World};
use saihai_manifests::WorkloadName;
use saihai_objects::Text;
use serde::Serialize;
use serde_json::{Value, json};

use super::ObjectName;
use crate::Error;
use crate::reading::Reading;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    Stuck,
    /// By a pause, a partition or `OnDelete`.
    HeldBack,
    /// It is short of its goal now, and reaches it.
    OnItsWay,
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
pub fn rows(world: &World, simulation: &Simulation) -> Vec<WorkloadRow> {
    let mut running = HashMap::<WorkloadName, usize>::new();
    let owners =
        world.cluster().placed_pods().filter(|pod| !pod.meta.is_terminating()).filter_map(|pod| world.owner_of(pod));
    owners.for_each(|owner| *running.entry(owner).or_default() += 1);
    let moving = std::collections::HashSet::<&WorkloadName>::from_iter(simulation.pods.iter().map(|pod| &pod.workload));
    let row = |progress: &WorkloadProgress| {
        let &WorkloadProgress { wanted, updated, old, pending, .. } = progress;
        let own = WorkloadName {
            kind: progress.kind.clone(),
            namespace: progress.namespace.clone(),
            name: progress.name.clone(),
        };
        let state = match (progress.stuck, progress.complete) {
            (true, _) => State::Stuck,
            (_, false) => State::HeldBack,
            _ if moving.contains(&own) => State::OnItsWay,
            _ => State::Complete,
        };
        let running = running.get(&own).copied().unwrap_or(0);
        let WorkloadName { kind, namespace, name } = own;
        WorkloadRow {
            kind,
            namespace,
            name,
            state,
            wanted,
            running,
            updated,
            old,
            pending,
            message: progress.message.clone(),
        }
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
