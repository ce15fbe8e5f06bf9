//! The pending pods by cause, and the gangs. Pods compete for the same room, so each counts as it ends up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use saihai_analysis::simulate::{SimulatedPod, Simulation};
use saihai_analysis::{Outcome, World};
use saihai_engine::Signature;
use saihai_engine::gangs::GangId;
use saihai_manifests::WorkloadName;
use saihai_objects::{Key, Pod, Text};
use serde::Serialize;
use serde_json::{Value, json};

const PODS_LISTED: usize = 60;
const FITS: &str = "Would be scheduled now";
const PREEMPTS: &str = "Would be scheduled by evicting other pods";
const WITH_GANG: &str = "Waiting with a gang";

#[derive(Serialize)]
pub struct Pending {
    /// The largest first, and those that will get a node last.
    causes: Vec<Cause>,
    pub gangs: Vec<GangRow>,
    /// Each with its place among the causes.
    #[serde(skip)]
    pub pods: BTreeMap<Key, (usize, WorkloadName)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cause {
    title: String,
    count: usize,
    /// Whether they stay Pending for lack of a node.
    is_stuck: bool,
    /// Whether they stay Pending at all, or evict others. Of a gang's pods, the gang's row tells.
    needs_attention: bool,
    /// One of the pods, by namespace and name.
    example: [Text; 2],
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GangRow {
    pub namespace: Text,
    pub name: Text,
    min_members: Option<usize>,
    pub running: usize,
    pub pending: usize,
    /// Why one of its pods stays Pending.
    message: Option<String>,
}

/// The scheduler's reasons without their amounts and counts, so that pods of slightly different sizes fall together.
fn reasons(world: &mut World, pod: &Arc<Pod>) -> String {
    let rejected = world.scheduler.survey(pod, None).rejected;
    let title = Vec::from_iter(rejected.keys().map(|reason| reason.replace("node(s)", "nodes"))).join("; ");
    if title.is_empty() { "There is no node".into() } else { title }
}

fn gangs(world: &World, tried: &HashMap<Key, &SimulatedPod>, namespace: Option<&str>) -> Vec<GangRow> {
    let mut rows = BTreeMap::<GangId, GangRow>::new();
    let pods = world.pending.iter().chain(world.cluster().placed_pods());
    for pod in pods.filter(|pod| namespace.is_none_or(|own| pod.meta.namespace == own) && !pod.meta.is_terminating()) {
        let Some(id) = world.gang_of(pod) else { continue };
        let row = rows.entry(id).or_insert_with_key(|GangId { key, .. }| GangRow {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            min_members: world.gang_around(pod).map(|gang| gang.min_members),
            ..GangRow::default()
        });
        *if pod.is_bound() { &mut row.running } else { &mut row.pending } += 1;
        row.message = row.message.take().or_else(|| tried.get(&pod.meta.key())?.message.clone());
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| (row.message.is_none(), row.pending == 0));
    rows
}

impl Pending {
    pub fn of(as_it_is: &World, at_rest: &mut World, simulation: &Simulation, namespace: Option<&str>) -> Self {
        let tried = HashMap::from_iter(
            simulation.pods.iter().map(|pod| (Key::new(pod.namespace.clone(), pod.name.clone()), pod)),
        );
        let stuck =
            HashMap::<Key, Arc<Pod>>::from_iter(at_rest.pending.iter().map(|pod| (pod.meta.key(), pod.clone())));
        let preemptors = HashSet::<&str>::from_iter(simulation.evicted.iter().filter_map(|pod| pod.by.as_deref()));
        let mut known = HashMap::<Signature, String>::new();
        let mut groups = BTreeMap::<(bool, bool, String), Vec<(&Key, &SimulatedPod)>>::new();
        for (key, &pod) in &tried {
            let title = match (pod.outcome, stuck.get(key)) {
                (Outcome::Fits, _) if preemptors.contains(&*key.to_string()) => PREEMPTS.into(),
                (Outcome::Fits | Outcome::Running, _) | (_, None) => FITS.into(),
                (Outcome::Gated | Outcome::Unschedulable, Some(own)) if at_rest.gang_of(own).is_some() => {
                    WITH_GANG.into()
                }
                (Outcome::Gated, _) => "Held by scheduling gates".into(),
                (Outcome::OtherScheduler, _) => "Meant for another scheduler".into(),
                (Outcome::Unschedulable, Some(own)) if at_rest.cluster().node_count() > 0 => {
                    known.entry(at_rest.scheduler.signature(own)).or_insert_with(|| reasons(at_rest, own)).clone()
                }
                _ => pod.message.clone().unwrap_or_default(),
            };
            let is_stuck = matches!(pod.outcome, Outcome::Unschedulable | Outcome::Unsupported | Outcome::Error);
            groups.entry((pod.node.is_some(), is_stuck, title)).or_default().push((key, pod));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|((fits, is_stuck, _), pods)| (*fits, !is_stuck, Reverse(pods.len())));

        let mut pending = Self { causes: Vec::new(), gangs: gangs(as_it_is, &tried, namespace), pods: BTreeMap::new() };
        for (place, ((_, is_stuck, title), pods)) in groups.into_iter().enumerate() {
            let example =
                pods.iter().map(|(key, _)| [key.namespace.clone(), key.name.clone()]).min().unwrap_or_default();
            let needs_attention = title != FITS && title != WITH_GANG;
            pending.causes.push(Cause { title, count: pods.len(), is_stuck, needs_attention, example });
            pending.pods.extend(pods.into_iter().map(|(key, pod)| (key.clone(), (place, pod.workload.clone()))));
        }
        pending
    }

    /// The page asks for the causes and their pods apart. This stays for the programs that rely on it.
    pub fn first_of_each_cause(&self) -> Value {
        let describe = |(place, cause): (usize, &Cause)| {
            let own = self.pods.iter().filter(|(_, (own, _))| *own == place).take(PODS_LISTED);
            let pods = Vec::from_iter(own.map(|(key, _)| [&key.namespace, &key.name]));
            json!({"cause": cause.title, "count": cause.count, "pods": pods})
        };
        self.causes.iter().enumerate().map(describe).collect()
    }
}
