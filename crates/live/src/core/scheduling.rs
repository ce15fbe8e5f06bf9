//! The engine with its queue. The cluster is changed through here, so that the queue hears of every change.

use std::sync::Arc;

use saihai_config::Config;
use saihai_engine::gangs::GangId;
use saihai_engine::queue::{Instant, Parking, Queue, Ticket};
use saihai_engine::{Change, Cluster, Placement, Reservation, Scheduler};
use saihai_objects::{Key, Kind, Object, Pod};

use super::gangs::Gangs;
use crate::metrics::Metrics;

pub(super) struct Scheduling {
    pub scheduler: Scheduler,
    pub queue: Queue,
    pub gangs: Gangs,
    /// Whether there has been a change that a preBind step may be waiting for.
    has_news_for_pre_bind: bool,
    metrics: Arc<Metrics>,
}

/// The name under which the cluster keeps what a pod has reserved. The uid tells the pod from a later one of its name.
fn reservation_owner(pod: &Pod) -> Key {
    Key::new(pod.meta.key().to_string(), pod.meta.uid.clone())
}

fn bears_on_groups(object: &Object) -> bool {
    match object {
        Object::Pod(pod) => GangId::of(pod).is_some(),
        other => matches!(other, Object::PodGroup(_) | Object::Custom(_)),
    }
}

impl Scheduling {
    pub fn new(config: &Config, seed: u64, metrics: Arc<Metrics>) -> Self {
        Self {
            scheduler: Scheduler::new(config.profiles.clone(), Cluster::new(seed)),
            queue: Queue::new(config.backoff),
            gangs: Gangs::default(),
            has_news_for_pre_bind: false,
            metrics,
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.scheduler.cluster
    }

    pub fn apply(&mut self, object: Object) {
        let before = self.scheduler.cluster.apply(object.clone());
        self.announce(before.as_ref(), Some(&object));
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        let before = self.scheduler.cluster.remove(kind, key);
        self.announce(before.as_ref(), None);
        before
    }

    /// Counts the pod on its node, and sets its volumes and devices aside. Returns the pod as it is counted.
    ///
    /// The caller announces the pod itself, once the decision has been timed.
    pub fn assume(&mut self, pod: &Pod, placement: &Placement) -> Arc<Pod> {
        let cluster = &mut self.scheduler.cluster;
        for object in &placement.reservation.objects {
            cluster.reserve(&reservation_owner(pod), object.clone());
        }
        let assumed = Arc::new(placement.apply_to(pod));
        let nominee = if cluster.has_nominees() { cluster.withdraw_nomination(&pod.meta.key()) } else { None };
        cluster.apply(assumed.clone());
        if let Some(nominee) = nominee.filter(|nominee| nominee.node_name != assumed.node_name) {
            self.announce(Some(&nominee.into()), None);
        }
        assumed
    }

    /// Stops setting the pod's volumes and devices aside.
    pub fn release(&mut self, pod: &Pod, reservation: &Reservation) {
        for object in &reservation.objects {
            self.scheduler.cluster.release(&reservation_owner(pod), object);
            self.announce(Some(object), None);
        }
    }

    pub fn withdraw_nomination(&mut self, key: &Key) {
        if !self.cluster().has_nominees() {
            return;
        }
        if let Some(nominee) = self.scheduler.cluster.withdraw_nomination(key) {
            self.announce(Some(&nominee.into()), None);
        }
    }

    /// Holds room for the queued pods that an earlier leader nominated.
    pub fn adopt_nominations(&mut self) {
        let is_untracked = |pod: &&Arc<Pod>| {
            !pod.status.nominated_node_name.is_empty() && self.cluster().nominated_node(&pod.meta.key()).is_none()
        };
        let mut nominees: Vec<Arc<Pod>> = self.queue.pods().filter(is_untracked).cloned().collect();
        nominees.sort_by_key(|pod| pod.meta.key());
        for pod in &nominees {
            self.scheduler.track_nomination(pod);
        }
    }

    pub fn park(&mut self, ticket: Ticket, parking: Parking, now: Instant) {
        self.queue.park(ticket, parking, &self.scheduler, now);
    }

    /// Wakes the queued pods that the change may help.
    pub fn announce(&mut self, before: Option<&Object>, after: Option<&Object>) {
        self.has_news_for_pre_bind |= after.is_none_or(|object| object.kind() != Kind::Pod);
        self.gangs.has_news_for_statuses =
            self.gangs.has_news_for_statuses || before.or(after).is_some_and(bears_on_groups);
        if let Some(change) = Change::between(before, after) {
            self.notice(&change);
        }
    }

    pub fn notice(&mut self, change: &Change<'_>) {
        self.gangs.notice(change.as_set());
        let woken = self.queue.notice(change, &self.scheduler);
        self.metrics.queued("backoff", "ClusterChange", woken);
    }

    pub fn take_news_for_pre_bind(&mut self) -> bool {
        std::mem::take(&mut self.has_news_for_pre_bind)
    }

    /// The place of the pod's profile in the configuration.
    pub fn profile_index(&self, pod: &Pod) -> usize {
        self.scheduler.profiles().iter().position(|profile| profile.name() == pod.scheduler_name()).unwrap_or(0)
    }
}
