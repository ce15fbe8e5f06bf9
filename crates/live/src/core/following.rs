//! Keeping up with the cluster.

use std::sync::Arc;

use saihai_engine::gangs::GangId;
use saihai_engine::gangs::dialects::SucceededPod;
use saihai_engine::queue::Instant;
use saihai_objects::{Key, Kind, Object, Pod, Resource};

use super::{Attempt, Core, Role};
use crate::mirror::Follower;

impl Follower for Core {
    fn observe(&mut self, object: Object, json: &[u8], now: Instant) {
        self.consultations.keep_original(&object, json, &self.scheduling.scheduler);
        match object {
            Object::Pod(pod) => self.observe_pod(pod, now),
            other if other.kind() == SucceededPod::KIND && GangId::of_meta(other.meta()).is_none() => {}
            other => self.scheduling.apply(other),
        }
    }

    fn forget(&mut self, kind: Kind, key: &Key, now: Instant) {
        self.consultations.forget_original(kind, key);
        if kind == Kind::Pod {
            self.remove_pod(key, now);
        } else {
            self.scheduling.remove(kind, key);
        }
    }

    fn keys(&self, kind: Kind) -> Vec<Key> {
        let mut keys = self.cluster().keys(kind);
        if kind == Kind::Pod {
            keys.extend(self.scheduling.queue.pods().map(|pod| pod.meta.key()));
            keys.extend(self.bindings.keys().chain(self.consultations.keys()).chain(self.preemptions.keys()).cloned());
        }
        keys
    }

    fn set_synced(&mut self, is_synced: bool, _: Instant) {
        self.set_role(Role { is_synced, ..self.role });
    }
}

impl Core {
    pub(super) fn observe_pod(&mut self, pod: Arc<Pod>, now: Instant) {
        let key = pod.meta.key();
        if pod.is_finished() || (!pod.is_bound() && pod.meta.is_terminating()) {
            return self.forget(Kind::Pod, &key, now);
        }
        let mut pending = self.pending_pod(&key);
        let known = pending.as_ref().or_else(|| self.cluster().placed_pod(&key));
        let is_known = known.is_some_and(|known| known.meta.uid == pod.meta.uid);
        if known.is_some() && !is_known {
            // The pod that had this name has gone.
            self.remove_pod(&key, now);
            pending = None;
        }
        if pod.is_bound() {
            return self.observe_bound(pod, pending.is_some(), now);
        }
        // The watch can lag behind a binding that we learned of by asking.
        let is_outdated = is_known && pending.is_none();
        if !is_outdated && self.scheduling.scheduler.profile_of(&pod).is_some() {
            self.observe_pending(pod, pending.as_deref());
        }
    }

    fn observe_bound(&mut self, pod: Arc<Pod>, was_pending: bool, now: Instant) {
        if was_pending {
            self.bindings.note_bound(&pod, self.scheduling.profile_index(&pod), &mut self.outbox, now);
            self.stop_scheduling(&pod.meta.key(), now);
        }
        // Someone else may have bound the member that a gang was short of.
        if let Some(id) =
            self.scheduling.scheduler.gang_of(&pod).filter(|_| self.cluster().placed_pod(&pod.meta.key()).is_none())
        {
            self.scheduling.gangs.try_by(&id, now);
        }
        let pod = self.preemptions.with_known_eviction(pod, self.cluster().now);
        self.scheduling.apply(pod.into());
    }

    fn observe_pending(&mut self, pod: Arc<Pod>, before: Option<&Pod>) {
        let key = pod.meta.key();
        match self.attempt_mut(&key) {
            Some(attempt) => attempt.ticket.pod = pod.clone(),
            None => self.scheduling.queue.put(pod.clone()),
        }
        let gang = self.scheduling.scheduler.gang_of(&pod);
        gang.as_ref().filter(|_| before.is_none()).inspect(|id| self.hurry_if_part_bound(&pod, id));
        self.scheduling.gangs.set_gang_of(&key, gang);
        self.metrics.queued("active", "UnschedulablePodAdd", before.is_none().into());
        let nominated_node = &pod.status.nominated_node_name;
        let is_nomination_new = match before {
            None => !nominated_node.is_empty(),
            // While we lead, our own nominations are newer than what the watch shows.
            Some(before) => !self.role.is_leading && before.status.nominated_node_name != *nominated_node,
        };
        if is_nomination_new && !self.bindings.is_assumed(&key) {
            self.scheduling.scheduler.track_nomination(&pod);
        }
    }

    fn remove_pod(&mut self, key: &Key, now: Instant) {
        self.stop_scheduling(key, now);
        if let Some(Object::Pod(gone)) = self.scheduling.remove(Kind::Pod, key) {
            self.hold_vacancy(&gone, now);
            self.preemptions.forget_victim(&gone);
            self.preemptions.hurry_nominees(&gone.node_name, &mut self.scheduling);
        }
    }

    /// Drops all that we hold for a pending pod. If it was assumed on a node, it stays there.
    fn stop_scheduling(&mut self, key: &Key, now: Instant) {
        self.scheduling.queue.remove(key);
        self.scheduling.gangs.set_gang_of(key, None);
        self.reports.cancel(key);
        self.scheduling.withdraw_nomination(key);
        self.bindings.finish(key, &mut self.scheduling, now);
        let attempt = self.consultations.take_attempt(key).or_else(|| self.preemptions.take_attempt(key));
        if let Some(mut attempt) = attempt {
            self.scheduling.queue.wake_next_peer(&mut attempt.ticket);
        }
    }

    /// The pod, if it is ours and not yet seen to be bound.
    fn pending_pod(&mut self, key: &Key) -> Option<Arc<Pod>> {
        match self.attempt_mut(key) {
            Some(attempt) => Some(attempt.ticket.pod.clone()),
            None => self.scheduling.queue.get(key).cloned(),
        }
    }

    fn attempt_mut(&mut self, key: &Key) -> Option<&mut Attempt> {
        self.bindings
            .attempt_mut(key)
            .or_else(|| self.consultations.attempt_mut(key))
            .or_else(|| self.preemptions.attempt_mut(key))
    }
}
