//! One change to the cluster, and the pods that it moves.

use std::collections::{HashMap, HashSet};

use saihai_analysis::drain::{DrainedPod, Fate};
use saihai_analysis::simulate::Simulation;
use saihai_analysis::{Preamble, Scale, WhatIf};
use saihai_objects::Text;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;
use crate::reading::Reading;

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
    Ok(difference(&reading.simulation, &reading.world(&reading.config, more)?.simulate(namespace)))
}

fn drain(reading: &Reading<'_>, target: &str) -> Result<Value, Error> {
    let answer = reading.world(&reading.config, WhatIf::default())?.drain(&[target.parse()?])?;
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
    Ok(report(moves, troubles, &answer.preamble, &reading.simulation.preamble))
}

/// Leaves out what happens without the change too. A pod that gets a node either way has not been moved by it.
fn difference(before: &Simulation, after: &Simulation) -> Value {
    let had_node =
        HashMap::<_, _>::from_iter(before.pods.iter().map(|pod| ((&pod.namespace, &pod.name), pod.node.is_some())));
    let evicted_anyway = HashSet::<_>::from_iter(before.evicted.iter().map(|pod| (&pod.namespace, &pod.name)));
    let evicted = after.evicted.iter().map(|pod| ((&pod.namespace, &pod.name), pod));
    let mut evicted = std::collections::BTreeMap::from_iter(evicted.filter(|(key, _)| !evicted_anyway.contains(key)));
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
    moves.extend(evicted.into_values().map(|pod| Move {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        from: Some(pod.node.clone()),
        to: None,
        is_harmless: false,
        message: Some(pod.by.as_ref().map_or("no pod takes its place".into(), |by| format!("preempted by {by}"))),
    }));
    let stuck_anyway =
        HashSet::<_>::from_iter(before.stuck_workloads().map(|own| (&own.kind, &own.namespace, &own.name)));
    let newly_stuck =
        after.stuck_workloads().filter(|own| !stuck_anyway.contains(&(&own.kind, &own.namespace, &own.name)));
    let troubles = newly_stuck.map(|own| {
        format!("{} {}/{} is stuck: {}", own.kind, own.namespace, own.name, own.message.as_deref().unwrap_or_default())
    });
    report(moves, troubles.collect(), &after.preamble, &before.preamble)
}
