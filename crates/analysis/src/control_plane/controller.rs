//! What every workload controller keeps, and the simplest of them: so many pods of one template.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_manifests::{Blueprint, Replica, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{Container, CountOrPercent, Key, Pod, PodSpec, Text};

use super::daemon_set::Survey;
use super::members::{Member, Members};
use crate::placing::is_tied_to_node;
use crate::{Warning, World};

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A top-level workload with its pods.
#[derive(Clone)]
pub struct Controller {
    pub name: WorkloadName,
    /// `None` if the input has only its pods.
    pub workload: Option<Arc<Workload>>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
    /// The place in `revisions` of the template that it wants now.
    pub wanted_revision: usize,
    /// The revisions that have failing pods and no ready one. More of their pods would fail too.
    pub broken_revisions: Vec<usize>,
    /// The number of replicas that it last acted on.
    pub scaled_for: usize,
    pub members: Members,
    /// The pods that it has lost and not yet replaced, by name.
    pub vacancies: BTreeMap<Text, Vacancy>,
    /// How many pods it has lost in all.
    pub losses: usize,
    /// The pod that was refused in its last turn, and why.
    pub refusal: Option<(Arc<Pod>, String)>,
    /// Where the search for a free name goes on.
    next_number: usize,
    /// How many of a StatefulSet's first pods are known to be ready.
    pub ready_in_order: usize,
    /// Its pods that are deleted and do not go, by name.
    pub lingering: BTreeMap<Text, Arc<Pod>>,
    /// What a DaemonSet has left to do. `None` until it has looked at every node.
    pub survey: Option<Survey>,
}

/// One pod template. For a Deployment it is a ReplicaSet.
#[derive(Clone)]
pub struct Revision {
    /// `None` if the template is known only by its pods.
    pub blueprint: Option<Arc<Blueprint>>,
    /// The size of the ReplicaSet. `None` until it is made.
    pub replicas: Option<usize>,
}

impl Revision {
    pub fn new(blueprint: Blueprint, replicas: Option<usize>) -> Self {
        Self { blueprint: Some(Arc::new(blueprint)), replicas }
    }
}

#[derive(Clone)]
pub struct Vacancy {
    revision: usize,
    /// Like the lost pod, which shows what webhooks add to its template.
    blueprint: Arc<Blueprint>,
}

/// `value` as a number of pods out of `total`, rounded up or down.
pub fn resolve(value: &CountOrPercent, total: usize, rounds_up: bool) -> usize {
    match value {
        CountOrPercent::Count(count) => usize::try_from(*count).unwrap_or(0),
        CountOrPercent::Percent(text) => {
            let hundredths = total.saturating_mul(text.trim_end_matches('%').parse().unwrap_or(0));
            if rounds_up { hundredths.div_ceil(100) } else { hundredths / 100 }
        }
    }
}

/// A namespace's node selector or a LimitRange's defaults may have come after a pod, and apply to its successor.
fn add_later_admission(successor: &mut PodSpec, admitted_template: &PodSpec) {
    for (key, value) in admitted_template.node_selector.iter() {
        successor.node_selector.insert(key.clone(), value.clone());
    }
    for container in successor.containers.iter_mut().chain(&mut successor.init_containers) {
        if let Some(admitted) = admitted_template.all_containers().find(|admitted| admitted.name == container.name) {
            container.resources.requests.merge(&admitted.resources.requests, |own, _| own);
            container.resources.limits.merge(&admitted.resources.limits, |own, _| own);
        }
    }
}

/// Of the lost pod, only the containers stay that a webhook may have added.
fn take_template(successor: &mut PodSpec, template: &PodSpec) {
    let lost = std::mem::replace(successor, template.clone());
    let is_injected = |container: &Container| template.all_containers().all(|own| own.name != container.name);
    successor.containers.extend(lost.containers.into_iter().filter(is_injected));
    successor.init_containers.extend(lost.init_containers.into_iter().filter(is_injected));
    // The template's class may be missing from the input.
    if successor.priority_class_name == lost.priority_class_name {
        successor.priority = lost.priority;
    }
}

impl Controller {
    pub fn new(name: WorkloadName, workload: Option<&Workload>) -> Self {
        Self {
            name,
            scaled_for: workload.map_or(0, |workload| workload.earlier_replicas),
            workload: workload.cloned().map(Arc::new),
            revisions: Vec::new(),
            wanted_revision: 0,
            broken_revisions: Vec::new(),
            members: Members::default(),
            vacancies: BTreeMap::new(),
            losses: 0,
            refusal: None,
            next_number: 0,
            ready_in_order: 0,
            lingering: BTreeMap::new(),
            survey: None,
        }
    }

    /// Its place in the input, where DaemonSets come first: their pods start with the node.
    pub fn position(&self) -> usize {
        match &self.workload {
            _ if self.name.kind == "DaemonSet" => 0,
            Some(workload) => workload.position,
            None => usize::MAX,
        }
    }

    pub fn sync(&mut self, world: &mut World) {
        self.refusal = None;
        let Some(workload) = self.workload.clone() else { return self.fill_vacancies(world) };
        match workload.kind {
            kind if kind.revisions().is_some() => self.sync_deployment(&workload, world),
            WorkloadKind::StatefulSet => self.sync_stateful_set(&workload, world),
            WorkloadKind::DaemonSet => self.sync_daemon_set(&workload, world),
            _ => {
                // Each pod of these kinds counts, whatever template it came from.
                let wanted = if self.has_failed() { 0 } else { workload.replicas };
                // Only a change takes pods away. Those that come with a new set are there to be judged.
                let is_shrunk = workload.replicas < workload.earlier_replicas;
                if is_shrunk || (workload.is_changed && workload.exists) || self.has_failed() {
                    self.delete_surplus(None, wanted, world);
                }
                let awaited = if workload.job_policy.awaits_failure { self.stranded(world).count() } else { 0 };
                self.create_up_to(self.wanted_revision, wanted.saturating_sub(self.members.len() + awaited), world);
            }
        }
    }

    /// Whether it is a Job that has lost more pods than it may.
    pub fn has_failed(&self) -> bool {
        let is_job = |workload: &&Workload| matches!(workload.kind, WorkloadKind::Job | WorkloadKind::CronJob);
        let job = self.workload.as_deref().filter(is_job);
        job.and_then(|job| job.job_policy.losses_survived).is_some_and(|survived| self.losses > survived)
    }

    /// A controller that the input lacks is taken to replace the pods that are meant to keep running.
    fn fill_vacancies(&mut self, world: &mut World) {
        for (name, vacancy) in self.vacancies.clone() {
            let pod = &vacancy.blueprint.pod;
            let is_replaced = match pod.meta.labels.get("spark-role").map(Text::as_str) {
                // A Spark driver is the application itself, and it asks for new executors.
                Some(role) => role == "executor",
                None if self.name.kind == "Job" => {
                    world.warn(Warning::JobMissing(self.name.clone()));
                    true
                }
                // Its name is still taken.
                None if self.name.kind == "StatefulSet" && self.lingering.contains_key(&name) => false,
                None => pod.spec.restart_policy.is_empty() && !is_tied_to_node(pod),
            };
            if is_replaced && !self.create(vacancy.revision, name, world) {
                return;
            }
        }
    }

    /// Makes more pods of a revision, each under the name of a lost one if there is any.
    pub fn create_up_to(&mut self, revision: usize, count: usize, world: &mut World) {
        let vacant = self.vacancies.iter().filter(|(_, vacancy)| vacancy.revision == revision);
        let mut vacant_names: Vec<Text> = vacant.map(|(name, _)| name.clone()).rev().collect();
        for _ in 0..count {
            let name = vacant_names.pop().unwrap_or_else(|| self.free_name(world));
            if !self.create(revision, name, world) {
                return;
            }
        }
    }

    /// The first of `web-0`, `web-1` and so on that no pod has had.
    fn free_name(&mut self, world: &World) -> Text {
        loop {
            let key = Key::new(self.name.namespace.clone(), format!("{}-{}", self.name.name, self.next_number));
            if !world.is_name_taken(&key) {
                return key.name;
            }
            self.next_number += 1;
        }
    }

    /// Returns whether the pod was made.
    pub fn create(&mut self, revision: usize, name: Text, world: &mut World) -> bool {
        let template = self.revisions[revision].blueprint.as_deref();
        let lost = self.vacancies.get(&name).filter(|vacancy| vacancy.revision == revision);
        let Some(model) = lost.map(|vacancy| &*vacancy.blueprint).or(template) else { return false };
        let mut replica = model.replica(name);
        // Without its workload, nothing shows that the template is the lost pod's own.
        if let Some(template) = template.filter(|_| lost.is_some() && self.workload.is_some()) {
            let keeps_pods_of_old_templates = matches!(&*self.name.kind, "ReplicaSet" | "ReplicationController");
            let update = if keeps_pods_of_old_templates { take_template } else { add_later_admission };
            Arc::make_mut(&mut replica.pod).spec.edit(|spec| update(spec, &template.pod.spec));
        }
        if let Some(pinned) = template.filter(|template| template.pod.is_bound()) {
            Arc::make_mut(&mut replica.pod).node_name = pinned.pod.node_name.clone();
        }
        self.submit(revision, replica, world)
    }

    /// Asks the API server for the pod. Returns whether it was made.
    pub fn submit(&mut self, revision: usize, replica: Replica, world: &mut World) -> bool {
        let pod = replica.pod.clone();
        let refusal = self.revisions[revision].blueprint.as_ref().and_then(|template| template.refusal.clone());
        match refusal.map_or_else(|| world.create_pod(replica), Err) {
            Ok(pod) => {
                // The lost pod that it is like may have been adopted, and so have named no owner.
                if pod.meta.controller().is_none() {
                    world.plane.adopted.insert(pod.meta.key(), self.name.clone());
                }
                self.add_member(pod, revision);
                true
            }
            Err(refusal) => {
                self.refusal = Some((pod, refusal));
                false
            }
        }
    }

    pub fn add_member(&mut self, pod: Arc<Pod>, revision: usize) {
        let node = pod.is_bound().then(|| pod.node_name.clone());
        self.vacancies.remove(&pod.meta.name);
        self.members.insert(Member { is_ready: node.is_some(), pod, node, revision, is_new: true });
    }

    pub fn delete(&mut self, name: &Text, world: &mut World) {
        if let Some(member) = self.members.remove(name) {
            let pod = world.cluster().placed_pod(&member.pod.meta.key()).unwrap_or(&member.pod).clone();
            world.remove_pod(&pod);
            if world.lingering(&pod).is_some() {
                self.note_lingering(pod);
            }
        }
    }

    /// Leaves `wanted` of the pods of a revision, or of all, choosing as a ReplicaSet does.
    pub fn delete_surplus(&mut self, revision: Option<usize>, wanted: usize, world: &mut World) {
        let surplus = revision.map_or(self.members.len(), |only| self.members.of(only).all).saturating_sub(wanted);
        if surplus == 0 {
            return;
        }
        let mut neighbours: HashMap<&Option<Text>, usize> = HashMap::default();
        self.members.values().for_each(|member| *neighbours.entry(&member.node).or_insert(0) += 1);
        let candidates = self.members.values().filter(|member| revision.is_none_or(|only| member.revision == only));
        let mut ranked = Vec::from_iter(candidates.map(|Member { pod, node, is_ready, is_new, .. }| {
            let cost: i32 = pod.meta.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0);
            let youth = (*is_new, pod.meta.creation_timestamp, pod.meta.name.len(), &pod.meta.name);
            ((node.is_some(), *is_ready, cost, Reverse(neighbours[node]), Reverse(youth)), &pod.meta.name)
        }));
        ranked.select_nth_unstable(surplus - 1);
        let doomed: Vec<Text> = ranked[..surplus].iter().map(|(_, name)| (*name).clone()).collect();
        doomed.iter().for_each(|name| self.delete(name, world));
    }

    pub fn note_placed(&mut self, name: &Text, node: &Text, can_start: bool) {
        if let Some(member) = self.members.remove(name) {
            let is_ready = can_start && !self.broken_revisions.contains(&member.revision);
            self.members.insert(Member { node: Some(node.clone()), is_ready, ..member });
        }
    }

    pub fn note_unready(&mut self, name: &Text) {
        if let Some(member) = self.members.remove(name) {
            self.members.insert(Member { is_ready: false, ..member });
            self.ready_in_order = 0;
        }
    }

    pub fn note_unplaced(&mut self, pod: &Arc<Pod>) {
        if let Some(member) = self.members.remove(&pod.meta.name) {
            self.members.insert(Member { pod: pod.clone(), node: None, is_ready: false, ..member });
            self.ready_in_order = 0;
        }
    }

    pub fn note_evicted(&mut self, name: &Text, like_it: Blueprint) {
        if let Some(member) = self.members.remove(name) {
            self.losses += 1;
            self.ready_in_order = 0;
            self.survey = None;
            self.vacancies.insert(name.clone(), Vacancy { revision: member.revision, blueprint: Arc::new(like_it) });
        }
    }
}
