//! One pod's explanation, and one gang's.

use std::sync::Arc;

use saihai_analysis::explain::Question;
use saihai_analysis::{Target, World};
use saihai_manifests::WorkloadName;
use saihai_objects::{Key, Pod};
use serde_json::{Value, json};

use super::ObjectName;
use crate::Error;
use crate::reading::Reading;
use crate::session::lock;

const BEST_NODES: usize = 8;

fn waiting(world: &World, key: &Key) -> Option<Arc<Pod>> {
    world.pending.iter().find(|pod| pod.meta.name == key.name && pod.meta.namespace == key.namespace).cloned()
}

fn find(world: &World, key: &Key) -> Option<Arc<Pod>> {
    waiting(world, key).or_else(|| world.cluster().placed_pod(key).cloned())
}

/// As `explain` has it, unless the pod loses its room to other pending pods. Then it is explained once they are placed.
pub fn pod(reading: &Reading<'_>, ObjectName { namespace, name, .. }: &ObjectName) -> Result<Value, Error> {
    let key = Key::new(namespace.clone(), name.clone());
    let (as_it_is, at_rest) = (&mut *lock(&reading.as_it_is), &mut *lock(&reading.at_rest));
    let question = Question { max_nodes: Some(BEST_NODES), ..Question::default() };
    let now = find(as_it_is, &key).map(|pod| (as_it_is.explain_pod(&pod, &question), pod));
    let would_fit_alone = now.as_ref().is_some_and(|(own, pod)| !pod.is_bound() && own.node.is_some());
    let stuck = waiting(at_rest, &key).filter(|_| would_fit_alone || now.is_none());
    let is_at_rest = stuck.is_some() || now.is_none();
    let (pod, mut explained) = match (now, stuck) {
        (_, Some(stuck)) => {
            let mut explained = at_rest.explain_pod(&stuck, &question);
            if would_fit_alone && explained.feasible_nodes == 0 {
                explained.notes.push("It would fit alone, but the pods before it take the room.".into());
            }
            (stuck, explained)
        }
        (Some((mut explained, pod)), None) => {
            let home = at_rest.cluster().placed_pod(&key).map(|own| &own.node_name).filter(|_| !pod.is_bound());
            if let Some(home) =
                home.filter(|&home| explained.node.as_ref() != Some(home) && explained.preemption.is_none())
            {
                explained.notes.push(format!("Once the pods before it have their places, it goes to {home}."));
            }
            (pod, explained)
        }
        (None, None) => {
            let missing = || match reading.dump.all::<Pod>().any(|pod| pod.meta.key() == key && !pod.is_finished()) {
                true => Error::Leaving(key.clone()),
                false => Error::NotFound(format!("pod {key}")),
            };
            let made = find(at_rest, &key).ok_or_else(missing)?;
            let mut explained = at_rest.explain_pod(&made, &question);
            explained.summary = format!("is yet to be made by its controller, and then {}", explained.summary);
            (made, explained)
        }
    };
    reading.view.correct_pod(&mut explained);
    let owner = as_it_is.owner_of(&pod).map(|WorkloadName { kind, namespace, name }| [kind, namespace, name]);
    let gang = as_it_is.gang_of(&pod).map(|id| id.key.name);
    Ok(
        json!({"pod": explained, "owner": owner, "gang": gang, "isAtRest": is_at_rest, "nodes": as_it_is.cluster().node_count()}),
    )
}

pub fn group(reading: &Reading<'_>, ObjectName { namespace, name, .. }: &ObjectName) -> Result<Value, Error> {
    let groups = vec![Target { namespace: Some(namespace.clone()), kind: None, name: name.clone() }];
    Ok(json!({"groups": lock(&reading.as_it_is).explain(&Question { groups, ..Question::default() })?.groups}))
}
