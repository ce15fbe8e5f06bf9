//! One change to the cluster, and the pods that it moves. Harm counts in every namespace, whichever is shown.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use saihai_analysis::drain::{DrainedPod, Fate};
use saihai_analysis::simulate::Simulation;
use saihai_analysis::{NodeQuery, Preamble, Scale, WhatIf, World};
use saihai_manifests::WorkloadName;
use saihai_objects::{Key, Pod, PodDisruptionBudget, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use crate::reading::Reading;
use crate::session::lock;

/// The command on the page gives all of them.
const MAX_MOVES: usize = 5000;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Change {
    /// The target is a node's name or a selector.
    Drain {
        target: String,
    },
    Fail {
        target: String,
    },
    Add {
        target: Text,
        count: usize,
    },
    /// The target is as in `shop/deployment/web`.
    Scale {
        target: String,
        count: usize,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Move {
    namespace: Text,
    name: Text,
    from: Option<Text>,
    to: Option<Text>,
    is_harmless: bool,
    message: Option<String>,
}

impl Move {
    fn off(Key { namespace, name }: Key, node: &Text, is_harmless: bool, why: String) -> Self {
        Self { namespace, name, from: Some(node.clone()), to: None, is_harmless, message: Some(why) }
    }
}

/// The node and the owner of each pod, once the cluster has come to rest without the change.
type Homes = BTreeMap<Key, (Text, Option<WorkloadName>)>;

fn report(mut moves: Vec<Move>, troubles: Vec<String>, preamble: &Preamble, usual: &Preamble) -> Value {
    moves.sort_by_key(|own| own.is_harmless);
    let harmed = moves.iter().filter(|own| !own.is_harmless).count();
    let warnings = preamble.warnings.iter().filter(|own| own.is_gap() || !usual.warnings.contains(own));
    json!({
        "harmed": harmed, "total": moves.len(), "moves": moves[..moves.len().min(MAX_MOVES)],
        "notes": troubles, "warnings": Vec::from_iter(warnings), "hasGaps": !preamble.gaps.is_empty(),
    })
}

pub fn answer(reading: &Reading<'_>, change: &Change) -> Result<Value, Error> {
    let namespace = reading.source.namespace();
    let more = match change {
        Change::Drain { target } => return drain(reading, target),
        Change::Fail { target } => WhatIf { fail: vec![target.parse()?], ..WhatIf::default() },
        Change::Add { target, count } => WhatIf { add_nodes: vec![(*count, target.clone())], ..WhatIf::default() },
        Change::Scale { target, count } => {
            let Scale(target, count) = format!("{target}={count}").parse()?;
            WhatIf { scale: vec![Scale(target.within(namespace), count)], ..WhatIf::default() }
        }
    };
    let mut changed = reading.world(&reading.config, more)?;
    let after = &changed.simulate(None);
    let before = match namespace {
        Some(_) => &reading.world(&reading.config, WhatIf::default())?.simulate(None),
        None => &reading.simulation,
    };
    let failed = match change {
        Change::Fail { target } => names_of(&target.parse()?, &changed)?,
        _ => HashSet::new(),
    };
    let (homes, outages) = {
        let at_rest = lock(&reading.at_rest);
        (homes_in(&at_rest), all_ready_on(&at_rest, &failed))
    };

    let mut moves = moves_between(before, after);
    moves.extend(losses(&homes, &moves, &changed, &failed));
    // A workload is down until its pods are replaced, even if all of them are.
    let outages = outages.into_keys().map(|workload| format!("{workload} loses all its replicas at once."));
    let troubles = outages.chain(setbacks(before, after)).collect();
    let mut answer = report(moves, troubles, &after.preamble, &before.preamble);
    answer["pending"] = json!({"before": before.summary.pending, "after": after.summary.pending});
    Ok(answer)
}

fn names_of(query: &NodeQuery, world: &World) -> Result<HashSet<Text>, Error> {
    let cluster = world.cluster();
    Ok(query.find(cluster)?.into_iter().map(|id| cluster.node(id).node.meta.name.clone()).collect())
}

fn homes_in(world: &World) -> Homes {
    let staying = world.cluster().placed_pods().filter(|pod| !pod.meta.is_terminating());
    staying.map(|pod| (pod.meta.key(), (pod.node_name.clone(), world.owner_of(pod)))).collect()
}

fn drain(reading: &Reading<'_>, target: &str) -> Result<Value, Error> {
    let answer = reading.world(&reading.config, WhatIf::default())?.drain(&[target.parse()?])?;
    let drained = answer.drains.iter().flat_map(|drain| drain.nodes.iter().cloned()).collect();
    let interruptions = interruptions(&lock(&reading.at_rest), &drained);
    let (mut moves, mut troubles) = (Vec::new(), Vec::new());
    for drain in answer.drains {
        let leaving = drain.pods.into_iter().filter(|pod| pod.outcome != Fate::Stays);
        moves.extend(leaving.map(|DrainedPod { namespace, name, from, outcome, node, message, .. }| Move {
            is_harmless: outcome.is_harmless(),
            from: Some(from),
            to: node,
            namespace,
            name,
            message,
        }));
        troubles.extend(drain.preempted.iter().map(|pod| format!("{}/{} is preempted.", pod.namespace, pod.name)));
        troubles.extend(drain.short.iter().map(|workload| format!("{workload} is left short of pods.")));
    }
    let mut report = report(moves, troubles, &answer.preamble, &reading.simulation.preamble);
    report["interruptions"] = json!(interruptions);
    Ok(report)
}

/// Leaves out what happens without the change too. A pod that gets a node either way has not been moved by it.
fn moves_between(before: &Simulation, after: &Simulation) -> Vec<Move> {
    let had_node =
        HashMap::<_, _>::from_iter(before.pods.iter().map(|pod| ((&pod.namespace, &pod.name), pod.node.is_some())));
    let evicted_anyway = HashSet::<_>::from_iter(before.evicted.iter().map(|pod| (&pod.namespace, &pod.name)));
    let evicted = after.evicted.iter().map(|pod| ((&pod.namespace, &pod.name), pod));
    let mut evicted = BTreeMap::from_iter(evicted.filter(|(key, _)| !evicted_anyway.contains(key)));
    let mut moves = Vec::new();
    for pod in &after.pods {
        let key = (&pod.namespace, &pod.name);
        let from = evicted.remove(&key).map(|eviction| eviction.node.clone());
        if from.is_some() || had_node.get(&key) != Some(&pod.node.is_some()) {
            let (namespace, name, to, message) =
                (pod.namespace.clone(), pod.name.clone(), pod.node.clone(), pod.message.clone());
            moves.push(Move { is_harmless: to.is_some(), namespace, name, from, to, message });
        }
    }
    moves.extend(evicted.into_values().map(|pod| {
        let why = pod.by.as_ref().map_or("no pod takes its place".into(), |by| format!("preempted by {by}"));
        Move::off(Key::new(pod.namespace.clone(), pod.name.clone()), &pod.node, false, why)
    }));
    moves
}

/// A DaemonSet's pod serves only its own node, so it is no further loss when that fails.
fn is_daemon(owner: Option<&WorkloadName>) -> bool {
    owner.is_some_and(|owner| owner.kind == "DaemonSet")
}

/// The pods that stop running although nothing evicts them.
fn losses(homes: &Homes, moves: &[Move], changed: &World, failed: &HashSet<Text>) -> Vec<Move> {
    let listed = HashSet::<_>::from_iter(moves.iter().map(|own| (&own.namespace, &own.name)));
    let others = homes.iter().filter(|(key, _)| !listed.contains(&(&key.namespace, &key.name)));
    let loss = |(key, (node, owner)): (&Key, &(Text, Option<WorkloadName>))| {
        let (is_harmless, why) = match changed.cluster().placed_pod(key) {
            None => (true, "it is no longer wanted"),
            Some(pod) if failed.contains(&pod.node_name) && !is_daemon(owner.as_ref()) => {
                (false, "it stays on the node, which does not answer")
            }
            Some(_) => return None,
        };
        Some(Move::off(key.clone(), node, is_harmless, why.into()))
    };
    others.filter_map(loss).collect()
}

/// The workloads that have no ready pod but on these nodes, with those pods.
fn all_ready_on(world: &World, nodes: &HashSet<Text>) -> BTreeMap<WorkloadName, Vec<Arc<Pod>>> {
    let mut ready = BTreeMap::<WorkloadName, Vec<Arc<Pod>>>::new();
    let pods = world.cluster().placed_pods().filter(|pod| !nodes.is_empty() && !pod.meta.is_terminating());
    for pod in pods.filter(|pod| world.is_ready(pod)) {
        if let Some(owner) = world.owner_of(pod).filter(|owner| !is_daemon(Some(owner))) {
            ready.entry(owner).or_default().push(pod.clone());
        }
    }
    ready.retain(|_, pods| pods.iter().all(|pod| nodes.contains(&pod.node_name)));
    ready
}

/// A drain evicts all of a workload's pods at once, unless a budget has them go in turn.
fn interruptions(world: &World, drained: &HashSet<Text>) -> Vec<String> {
    let has_budget = |pod: &Pod| {
        let mut budgets = world.cluster().in_namespace::<PodDisruptionBudget>(&pod.meta.namespace);
        budgets.any(|budget| budget.spec.selector.as_ref().is_some_and(|own| own.matches(&pod.meta.labels)))
    };
    let down = all_ready_on(world, drained).into_iter().filter(|(_, pods)| pods.len() == 1 || !has_budget(&pods[0]));
    down.map(|(workload, _)| format!("{workload} has no replica that runs until its new pods have started.")).collect()
}

/// The workloads that get stuck, or further from their goal than they are anyway.
fn setbacks(before: &Simulation, after: &Simulation) -> Vec<String> {
    let short_anyway = HashMap::<_, _>::from_iter(
        before
            .stuck_workloads()
            .map(|own| ((&own.kind, &own.namespace, &own.name), own.wanted.saturating_sub(own.updated))),
    );
    let worse = after.stuck_workloads().filter(|own| {
        let earlier = short_anyway.get(&(&own.kind, &own.namespace, &own.name));
        earlier.is_none_or(|&earlier| own.wanted.saturating_sub(own.updated) > earlier)
    });
    let told = worse.map(|own| {
        format!("{} {}/{} is stuck: {}", own.kind, own.namespace, own.name, own.message.as_deref().unwrap_or_default())
    });
    told.collect()
}
