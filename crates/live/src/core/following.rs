//! Keeping up with the cluster.

use std::sync::Arc;

use saihai_engine::queue::Instant;
use saihai_objects::{Key, Kind, Object, Pod, ResourcePolicy};

use super::{Core, Stage};
use crate::mirror::Follower;

impl Follower for Core {
    fn observe(&mut self, object: Object, json: &[u8], now: Instant) {
        self.keep_original(&object, json);
        match &object {
            Object::Pod(pod) => return self.observe_pod(pod.clone(), now),
            Object::ResourcePolicy(policy) if self.is_leading && self.is_synced => self.report_on_policy(policy),
            _ => {}
        }
        let before = self.scheduler.cluster.apply(object.clone());
        self.announce(before.as_ref(), Some(&object));
        if let Object::Node(node) = &object
            && before.as_ref().and_then(Object::get::<saihai_objects::Node>).is_none_or(|old| old.taints != node.taints)
        {
            self.review_taints_of(&node.meta.name, now);
        }
    }

    fn forget(&mut self, kind: Kind, key: &Key, now: Instant) {
        if !self.originals.is_empty() {
            self.originals.remove(&(kind, key.clone()));
        }
        if kind == Kind::Pod {
            self.stop_waiting(key, now);
            self.taint_deadlines.remove(key);
        }
        let before = self.scheduler.cluster.remove(kind, key);
        self.announce(before.as_ref(), None);
        if let Some(Object::Pod(gone)) = &before {
            self.evicted.remove(&gone.meta.uid);
            self.hurry_nominees(&gone.node_name);
        }
    }

    fn keys(&self, kind: Kind) -> Vec<Key> {
        let mut keys = self.scheduler.cluster.keys(kind);
        if kind == Kind::Pod {
            keys.extend(self.queue.pods().map(|pod| pod.meta.key()).chain(self.attempts.keys().cloned()));
        }
        keys
    }

    fn set_synced(&mut self, is_synced: bool) {
        self.is_synced = is_synced;
        if is_synced && self.is_leading {
            self.take_over();
        }
    }
}

impl Core {
    /// Does what had to wait for the whole picture, and for the right to write.
    pub(super) fn take_over(&mut self) {
        let is_untracked = |pod: &&Arc<Pod>| {
            !pod.status.nominated_node_name.is_empty()
                && self.scheduler.cluster.nominated_node(&pod.meta.key()).is_none()
        };
        let mut nominees: Vec<Arc<Pod>> = self.queue.pods().filter(is_untracked).cloned().collect();
        nominees.sort_by_key(|pod| pod.meta.key());
        nominees.iter().for_each(|pod| self.scheduler.track_nomination(pod));
        let policies: Vec<_> = self.scheduler.cluster.all::<ResourcePolicy>().cloned().collect();
        policies.iter().for_each(|policy| self.report_on_policy(policy));
    }

    fn keep_original(&mut self, object: &Object, json: &[u8]) {
        let (extenders, key) = (&self.settings.extenders, || (object.kind(), object.meta().key()));
        let is_needed = match object {
            _ if self.settings.config.extenders.is_empty() => return,
            Object::Pod(pod) => {
                !pod.is_bound() && extenders.have_a_say(pod) && self.scheduler.profile_of(pod).is_some()
            }
            Object::Node(_) => extenders.need_whole_nodes(),
            _ => return,
        };
        if is_needed {
            self.originals.insert(key(), String::from_utf8_lossy(json).into())
        } else {
            self.originals.remove(&key())
        };
    }

    pub(super) fn observe_pod(&mut self, pod: Arc<Pod>, now: Instant) {
        let key = pod.meta.key();
        let waiting =
            self.attempts.get(&key).map(|attempt| &attempt.ticket.pod).or_else(|| self.queue.get(&key)).cloned();
        let known_uid =
            waiting.as_ref().or_else(|| self.scheduler.cluster.placed_pod(&key)).map(|known| known.meta.uid.clone());
        let is_same_pod = known_uid.as_ref() == Some(&pod.meta.uid);
        let is_over = pod.is_finished() || (!pod.is_bound() && pod.meta.is_terminating());
        if is_over || (known_uid.is_some() && !is_same_pod) {
            let original = self.originals.remove_entry(&(Kind::Pod, key.clone())).filter(|_| !is_over);
            self.forget(Kind::Pod, &key, now);
            self.originals.extend(original);
        }
        let waiting = waiting.filter(|_| is_same_pod);
        match waiting {
            _ if is_over => {}
            _ if pod.is_bound() => self.observe_bound(pod, waiting.is_some(), now),
            // We have heard of its binding already, by asking.
            None if is_same_pod => {}
            _ if self.scheduler.profile_of(&pod).is_none() => {}
            _ => self.observe_pending(pod, waiting.as_deref()),
        }
    }

    fn observe_bound(&mut self, mut pod: Arc<Pod>, was_waiting: bool, now: Instant) {
        if was_waiting {
            self.note_bound(&pod, now);
            self.stop_waiting(&pod.meta.key(), now);
        }
        if self.evicted.contains(&pod.meta.uid) {
            pod = super::preempting::as_evicted(&pod, self.scheduler.cluster.now);
        }
        let after = Object::from(pod.clone());
        let before = self.scheduler.cluster.apply(after.clone());
        self.announce(before.as_ref(), Some(&after));
        self.review_taints(&pod, now);
    }

    fn observe_pending(&mut self, pod: Arc<Pod>, before: Option<&Pod>) {
        let key = pod.meta.key();
        let attempt = self.attempts.get_mut(&key);
        let has_node = attempt.as_ref().is_some_and(|attempt| matches!(attempt.stage, Stage::Binding(_)));
        match attempt {
            Some(attempt) => attempt.ticket.pod = pod.clone(),
            None => self.queue.put(pod.clone()),
        }
        self.metrics.queued("active", "UnschedulablePodAdd", before.is_none().into());
        // While we lead, our own nominations are newer than what the watch shows.
        let is_news = before.map_or(!pod.status.nominated_node_name.is_empty(), |before| {
            !self.is_leading && before.status.nominated_node_name != pod.status.nominated_node_name
        });
        if is_news && !has_node {
            self.scheduler.track_nomination(&pod);
        }
    }

    /// Drops all that we hold for a pod that waited. If it was assumed on a node, it stays there.
    fn stop_waiting(&mut self, key: &Key, now: Instant) {
        self.queue.remove(key);
        self.cancel_report(key);
        self.withdraw_nomination(key);
        if let Some(mut attempt) = self.attempts.remove(key) {
            self.queue.wake_next_peer(&mut attempt.ticket);
            if let Stage::Binding(binding) = attempt.stage {
                self.abandon(*binding, now);
            }
        }
    }
}
