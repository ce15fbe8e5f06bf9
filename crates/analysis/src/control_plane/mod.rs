//! The control plane around the scheduler: admission, the workload controllers and the Eviction API.
//!
//! Every question changes something, lets all of them act until nothing moves, and reports on the end state. A pod that
//! gets a node becomes ready, a stored one that is not ready stays so, and a pod that is deleted goes at once unless it
//! is [`Lingering`].

mod adoption;
mod api;
pub(crate) mod budgets;
mod controller;
mod daemon_set;
mod deployment;
mod devices;
mod in_place;
mod journaled;
mod lingering;
mod members;
mod object_quotas;
mod outage;
mod progress;
mod resizing;
mod set_aside;
mod shared_disks;
mod stateful_set;
mod storage_room;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_manifests::{Quota, WorkloadName};
use saihai_objects::{Key, Kind, Node, Pod, Text, seconds_until_eviction};

use self::controller::Controller;
pub(crate) use self::controller::resolve;
pub use self::in_place::NoRoom;
use self::journaled::Journaled;
pub(crate) use self::lingering::Lingering;
pub(crate) use self::outage::ZoneHealth;
pub use self::outage::{Halt, Harm};
pub use self::progress::{Alteration, RefusedPod, WorkloadProgress};
pub use self::resizing::{Resizing, StuckRollout};
use self::set_aside::SetAside;
use crate::{EvictionReason, Tried, Warning, World};

/// A rollout takes a round or two for each pod, so only a cluster that never comes to rest needs many more.
const MAX_ROUNDS_FOR_EACH_POD: usize = 10;

#[derive(Default)]
pub(crate) struct ControlPlane {
    controllers: Journaled<WorkloadName, Controller>,
    /// By namespace.
    quotas: Journaled<Text, Vec<Quota>>,
    /// The pods without a controller that one has adopted by its selector.
    adopted: HashMap<Key, WorkloadName>,
    /// The names that a new replica can't have, besides those of placed pods.
    names: Journaled<Key, ()>,
    /// Those that a question has failed. Others may have been down in the input.
    failed_nodes: Journaled<Text, ()>,
    /// The claims whose disks are attached to a node that has failed, with that node.
    stranded_disks: Journaled<Key, Text>,
    daemon_sets: Vec<WorkloadName>,
    /// Pods of the input that the API server would not create.
    refused_pods: Vec<(Arc<Pod>, String)>,
    /// By node, the pods that have finished, and that a finalizer would keep.
    pub held_finished_pods: HashMap<Text, Vec<Arc<Pod>>>,
    pub set_aside: SetAside,
    agenda: Agenda,
    /// The last attempt at each pod that still exists, with its place among all attempts.
    attempts: Journaled<Key, (usize, Tried)>,
    attempt_count: usize,
    /// Counts the pods that were removed, in rehearsals too.
    pub removals: usize,
}

/// Who has yet to act.
#[derive(Clone, Default)]
struct Agenda {
    /// The controllers that have news, by their places in the input.
    to_sync: BTreeSet<(usize, WorkloadName)>,
    /// Those that a quota has refused, and that try again when a pod goes.
    refused: BTreeSet<WorkloadName>,
    /// Whether a pod has come or gone since the scheduler last tried.
    has_news_for_scheduler: bool,
}

impl ControlPlane {
    pub fn owner_of(&self, pod: &Pod) -> Option<WorkloadName> {
        match pod.meta.controller() {
            Some(_) => Some(WorkloadName::of(pod)),
            None => self.adopted.get(&pod.meta.key()).cloned(),
        }
    }

    fn controller_of(&self, pod: &Pod) -> Option<&Controller> {
        self.controllers.get(&self.owner_of(pod)?)
    }

    /// Lets the pod's controller, if it has one, take note of something, and act on it in its next turn.
    fn tell_controller(&mut self, pod: &Pod, tell: impl FnOnce(&mut Controller)) {
        if let Some(name) = self.owner_of(pod) {
            self.tell(name, tell);
        }
    }

    pub fn note_node_added(&mut self, node: &Node) {
        self.daemon_sets.clone().into_iter().for_each(|name| self.tell(name, |set| set.note_node_added(node)));
    }

    /// To be called once the node's pods have been withdrawn.
    pub fn note_node_removed(&mut self, node: &Node) {
        self.daemon_sets.clone().into_iter().for_each(|name| self.tell(name, |set| set.note_node_removed(node)));
    }

    /// For nodes that have gone, or have new taints.
    pub fn note_nodes_changed(&mut self) {
        self.daemon_sets.clone().into_iter().for_each(|name| self.tell(name, |set| set.survey = None));
    }

    fn tell(&mut self, name: WorkloadName, tell: impl FnOnce(&mut Controller)) {
        if let Some(controller) = self.controllers.get_mut(&name) {
            tell(controller);
            self.agenda.to_sync.insert((controller.position(), name));
        }
    }

    /// Whether the pod is one of those that a workload in the input asks for.
    pub fn is_replica(&self, pod: &Pod) -> bool {
        self.controller_of(pod).and_then(|controller| controller.workload.as_ref()).is_some_and(|own| own.replicas > 0)
    }

    /// Where the pod stands in the input, if its controller made it here.
    pub fn position_of_maker(&self, pod: &Pod) -> Option<usize> {
        let controller = self.controller_of(pod)?;
        controller.members.get(&pod.meta.name)?.is_new.then(|| controller.position())
    }

    /// As its controller sees it. A pod that has none is asked itself.
    pub fn is_ready(&self, pod: &Pod) -> bool {
        let member = self.controller_of(pod).and_then(|controller| controller.members.get(&pod.meta.name));
        adoption::is_ready(pod) && member.is_none_or(|member| member.is_ready)
    }

    pub fn quotas_in(&self, namespace: &Text) -> &[Quota] {
        self.quotas.get(namespace).map_or(&[], Vec::as_slice)
    }

    /// The placed pods first, and each part in the order of the attempts.
    pub fn attempts(&self) -> Vec<Tried> {
        let mut attempts: Vec<_> = self.attempts.values().collect();
        attempts.sort_by_key(|(place, tried)| (tried.node.is_none(), *place));
        attempts.into_iter().map(|(_, tried)| tried.clone()).collect()
    }

    pub fn last_attempt(&self, pod: &Key) -> Option<&Tried> {
        self.attempts.get(pod).map(|(_, tried)| tried)
    }
}

impl World {
    /// Lets the controllers and the scheduler act until nothing moves.
    pub(crate) fn settle(&mut self, may_preempt: bool) {
        self.plane.agenda.has_news_for_scheduler = true;
        let mut most_pods = 1;
        for round in 0.. {
            self.sync_controllers();
            most_pods = most_pods.max(self.cluster().placed_pod_count() + self.pending.len());
            if !std::mem::take(&mut self.plane.agenda.has_news_for_scheduler) {
                return;
            }
            if round > most_pods * MAX_ROUNDS_FOR_EACH_POD {
                return self.warn(Warning::NeverAtRest);
            }
            let pending = std::mem::take(&mut self.pending);
            for tried in self.place_all(pending, may_preempt) {
                self.note_attempt(tried);
            }
        }
    }

    /// As [`Self::settle`], and then again without the pods that are on their way out. The scheduler is quicker than any
    /// kubelet or taint, so the pods that wait now meet the cluster as it is. Where they are placed, they stay.
    pub(crate) fn run_to_rest(&mut self) {
        let (mut terminating, mut doomed) = (Vec::new(), self.doomed_by_device_taints());
        for (_, info) in self.cluster().nodes() {
            for pod in info.pods() {
                if pod.meta.is_terminating() {
                    terminating.extend(self.lingering(pod).is_none().then(|| pod.clone()));
                } else if !info.node.taints.is_empty() {
                    let seconds = seconds_until_eviction(&info.node.taints, &pod.spec.tolerations);
                    doomed.extend(seconds.map(|seconds| (seconds, pod.clone())));
                }
            }
        }
        self.settle(true);
        let is_still_there =
            |pod: &Arc<Pod>| self.cluster().placed_pod(&pod.meta.key()).is_some_and(|now| Arc::ptr_eq(now, pod));
        terminating.retain(is_still_there);
        doomed.retain(|(_, pod)| is_still_there(pod));
        if terminating.is_empty() && doomed.is_empty() {
            return;
        }
        terminating.iter().for_each(|pod| self.remove_pod(pod));
        doomed.sort_by_key(|(seconds, _)| *seconds);
        // A pod may have several devices, and a tainted node too.
        let mut seen = BTreeSet::new();
        for (seconds, pod) in doomed.into_iter().filter(|(_, pod)| seen.insert(pod.meta.key())) {
            self.evict(&pod, EvictionReason::NoExecute, seconds);
        }
        self.settle(true);
    }

    pub(crate) fn sync_controllers(&mut self) {
        while let Some((_, name)) = self.plane.agenda.to_sync.pop_first() {
            // It is taken out for its turn, so that it can change the rest of the world.
            let Some(mut controller) = self.plane.controllers.remove(&name) else { continue };
            controller.sync(self);
            if controller.refusal.is_some() {
                self.plane.agenda.refused.insert(name.clone());
            }
            self.plane.controllers.insert(name, controller);
        }
    }

    fn note_attempt(&mut self, tried: Tried) {
        let key = tried.pod.meta.key();
        match &tried.node {
            Some(node) => {
                let can_start = !self.is_dead(node) && self.stranded_disk(&tried.pod).is_none();
                self.warn_of_shared_disk(&tried.pod);
                self.plane.tell_controller(&tried.pod, |controller| controller.note_placed(&key.name, node, can_start));
            }
            None => self.pending.push(tried.pod.clone()),
        }
        self.plane.attempt_count += 1;
        self.plane.attempts.insert(key, (self.plane.attempt_count, tried));
    }

    /// As [`Self::trial`], for what involves the controllers too.
    pub(crate) fn rehearse<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        self.rehearse_or_keep(attempt, |_| false)
    }

    /// Lets the changes stand if `keeps` says so of the outcome.
    pub(crate) fn rehearse_or_keep<T>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> T,
        keeps: impl FnOnce(&T) -> bool,
    ) -> T {
        let (pending, agenda, evicted) = (self.pending.clone(), self.plane.agenda.clone(), self.evicted.len());
        let checkpoint = self.scheduler.cluster.checkpoint();
        self.plane.controllers.mark();
        self.plane.quotas.mark();
        self.plane.attempts.mark();
        self.plane.names.mark();
        self.plane.failed_nodes.mark();
        self.plane.stranded_disks.mark();
        let outcome = attempt(self);
        let (plane, is_kept) = (&mut self.plane, keeps(&outcome));
        plane.controllers.finish(is_kept);
        plane.quotas.finish(is_kept);
        plane.attempts.finish(is_kept);
        plane.names.finish(is_kept);
        plane.failed_nodes.finish(is_kept);
        plane.stranded_disks.finish(is_kept);
        if is_kept {
            self.scheduler.cluster.keep(checkpoint);
        } else {
            self.scheduler.cluster.roll_back(checkpoint);
            (self.pending, plane.agenda) = (pending, agenda);
            self.evicted.truncate(evicted);
        }
        outcome
    }

    /// Takes a running pod off its node and makes it pending again, as if it had never been placed.
    pub(crate) fn unplace(&mut self, pod: &Pod) -> Arc<Pod> {
        let twin = self.blueprint_like(pod).replica(pod.meta.name.clone());
        self.give_storage_back(pod);
        self.scheduler.cluster.remove(Kind::Pod, &pod.meta.key());
        self.release_devices(pod);
        let twin = self.admit_replica(twin);
        self.plane.tell_controller(pod, |controller| controller.note_unplaced(&twin));
        twin
    }
}
