//! From a node being chosen to the pod being bound, or its room being given back.

use std::sync::Arc;
use std::time::Duration;

use saihai_engine::queue::{Instant, Ticket};
use saihai_engine::{Patch, Placement, Reservation, Step};
use saihai_objects::{Key, Kind, Object, Pod};

use super::jobs::Pending;
use super::{Attempt, Core, Event, Happening, Job, Outcome, Setback, Stage, Timer};
use crate::metrics::AttemptResult;

/// After this many tries the API server is asked how things stand.
const MAX_TRIES: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// How long a deleted pod's volumes and devices stay set aside, for its last write to show in the watch.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub(super) struct Binding {
    /// As the cluster counts it.
    placed: Arc<Pod>,
    reservation: Reservation,
    /// The preparation that it is at, and since when. Past the last, it is being bound.
    preparation: (usize, Instant),
    is_writing: bool,
    /// Not to be sent again before this time: what it was made from is out of date, or the server is in trouble.
    last_write: Option<(Patch, Instant)>,
    tries: u32,
    sent_at: Instant,
    /// Set once a request has failed, to that failure's message.
    error: Option<String>,
    is_bound: bool,
}

/// Under which name the cluster keeps a pod's assumptions. The uid tells it from a successor.
fn owner(pod: &Pod) -> Key {
    Key::new(pod.meta.key().to_string(), pod.meta.uid.clone())
}

impl Core {
    /// Counts the pod on its node from now on.
    pub(super) fn assume(&mut self, pod: &Pod, placement: &Placement) -> Arc<Pod> {
        for object in &placement.reservation.assumed {
            self.scheduler.cluster.assume(&owner(pod), object.clone());
        }
        let placed = Arc::new(placement.apply_to(pod));
        let cluster = &mut self.scheduler.cluster;
        let held = cluster.has_nominees().then(|| cluster.withdraw_nomination(&pod.meta.key())).flatten();
        cluster.apply(placed.clone());
        if let Some(held) = held.filter(|held| held.node_name != placed.node_name) {
            self.announce(Some(&held.into()), None);
        }
        placed
    }

    pub(super) fn start_binding(
        &mut self,
        ticket: Ticket,
        placed: Arc<Pod>,
        reservation: Reservation,
        started: Instant,
        now: Instant,
    ) {
        let key = placed.meta.key();
        self.cancel_report(&key);
        self.announce(None, Some(&placed.clone().into()));
        if reservation.preparations.is_empty() {
            self.outbox.urgent.push_back(Pending::Bind(key.clone()));
        } else {
            self.preparing.push(key.clone());
            self.are_preparations_stale = true;
        }
        let binding = Binding {
            placed,
            reservation,
            preparation: (0, now),
            is_writing: false,
            last_write: None,
            tries: 0,
            sent_at: now,
            error: None,
            is_bound: false,
        };
        self.attempts.insert(key, Attempt { ticket, started, stage: Stage::Binding(Box::new(binding)) });
    }

    fn binding_of(&mut self, pod: &Pod) -> Option<&mut Binding> {
        if let Stage::Binding(binding) = &mut self.attempt_at(pod)?.stage { Some(binding) } else { None }
    }

    pub(super) fn advance_preparations(&mut self, now: Instant) {
        let mut preparing = std::mem::take(&mut self.preparing);
        preparing.retain(|key| self.advance(key, now));
        self.preparing = preparing;
    }

    /// Returns whether the pod is still preparing.
    fn advance(&mut self, key: &Key, now: Instant) -> bool {
        let Some(Attempt { stage: Stage::Binding(binding), .. }) = self.attempts.get_mut(key) else { return false };
        if binding.preparation.0 >= binding.reservation.preparations.len() {
            return false;
        }
        while let Some(preparation) = binding.reservation.preparations.get(binding.preparation.0) {
            let (patience, complaint) = preparation.timeout();
            let problem = match preparation.next(&self.scheduler.cluster) {
                _ if binding.is_writing => return true,
                Step::Done => {
                    binding.preparation = (binding.preparation.0 + 1, now);
                    continue;
                }
                Step::Fail(problem) => problem,
                _ if now - binding.preparation.1 > patience => complaint.into(),
                Step::Write(patch)
                    if binding.last_write.as_ref().is_none_or(|(last, until)| *last != patch || now >= *until) =>
                {
                    (binding.is_writing, binding.last_write) = (true, Some((patch.clone(), Instant::MAX)));
                    self.outbox.urgent.push_back(Pending::Ready(Job::Patch(patch, Some(binding.placed.clone()))));
                    return true;
                }
                Step::Write(_) | Step::Wait => return true,
            };
            let message = format!("running PreBind plugin {:?}: {problem}", preparation.plugin());
            self.unassume(key, Some(message), now);
            return false;
        }
        self.outbox.urgent.push_back(Pending::Bind(key.clone()));
        false
    }

    pub(super) fn on_preparation_write(&mut self, pod: &Pod, outcome: Result<(), Setback>, now: Instant) {
        self.are_preparations_stale = true;
        let Some(binding) = self.binding_of(pod) else { return };
        binding.is_writing = false;
        match outcome {
            // Either way the object has a newer version, and the watch will bring it.
            Ok(()) | Err(Setback { code: Some(409), .. }) => {}
            Err(setback) if setback.is_transient => {
                binding.last_write.iter_mut().for_each(|(_, until)| *until = now + RETRY_PERIOD)
            }
            Err(setback) => {
                let plugin = binding
                    .reservation
                    .preparations
                    .get(binding.preparation.0)
                    .map_or("", |preparation| preparation.plugin());
                self.unassume(
                    &pod.meta.key(),
                    Some(format!("running PreBind plugin {plugin:?}: {}", setback.message)),
                    now,
                );
            }
        }
    }

    pub(super) fn binding_job(&mut self, key: &Key, now: Instant) -> Option<Job> {
        // A condition that landed after the binding would say that a bound pod is not.
        if self.is_reporting(key) {
            self.set_timer(now + FIRST_RETRY / 10, Timer::Binding(key.clone()));
            return None;
        }
        let Stage::Binding(binding) = &mut self.attempts.get_mut(key)?.stage else { return None };
        let (pod, cluster) = (binding.placed.clone(), &self.scheduler.cluster);
        if binding.is_bound || binding.is_writing || binding.preparation.0 < binding.reservation.preparations.len() {
            return None;
        }
        if cluster.node_id(&pod.node_name).is_none() && binding.tries == 0 {
            self.unassume(key, None, now);
            return None;
        }
        binding.is_writing = true;
        if binding.tries >= MAX_TRIES || cluster.node_id(&pod.node_name).is_none() {
            return Some(Job::Verify(pod));
        }
        (binding.tries, binding.sent_at) = (binding.tries + 1, now);
        let Reservation { annotations, timestamps, labels, .. } = &binding.reservation;
        let mut annotations = annotations.clone();
        timestamps.iter().for_each(|key| annotations.insert(*key, cluster.now.0.to_string()));
        Some(Job::Bind {
            is_delegated: self.settings.extenders.bind_instead(&pod),
            annotations,
            labels: labels.clone(),
            pod,
        })
    }

    /// A failure leaves the pod assumed: the request may have taken effect, and only the API server can say.
    pub(super) fn on_bind(&mut self, pod: &Pod, outcome: Result<(), Setback>, now: Instant) {
        let Err(setback) = outcome else { return self.note_bound(pod, now) };
        self.metrics.bind_errors.inc();
        let Some(binding) = self.binding_of(pod) else { return };
        tracing::debug!(pod = %pod.meta.key(), error = setback.message, "A binding failed");
        let wait = if setback.is_transient { FIRST_RETRY * (1 << binding.tries) / 2 } else { Duration::ZERO };
        binding.tries = if setback.is_transient { binding.tries } else { MAX_TRIES };
        (binding.is_writing, binding.error) = (false, Some(setback.message));
        self.set_timer(now + wait, Timer::Binding(pod.meta.key()));
    }

    pub(super) fn on_verify(&mut self, pod: &Pod, outcome: Outcome, now: Instant) {
        let (key, Some(binding)) = (pod.meta.key(), self.binding_of(pod)) else { return };
        binding.is_writing = false;
        let message = binding.error.as_ref().map(|error| format!("running Bind plugin \"DefaultBinder\": {error}"));
        match outcome.map(|current| current.filter(|current| current.meta.uid == pod.meta.uid)) {
            Ok(Some(current)) if current.is_bound() => self.observe_pod(current, now),
            Ok(Some(_)) => self.unassume(&key, message, now),
            // It has gone, and the watch will say so.
            Ok(None) | Err(Setback { code: Some(404), .. }) => {}
            Err(_) => self.set_timer(now + RETRY_PERIOD, Timer::Binding(key)),
        }
    }

    /// The reply and the watch both tell of a binding, and whichever is first counts.
    pub(super) fn note_bound(&mut self, pod: &Pod, now: Instant) {
        let profile = self.profile_index(pod);
        let Some(Attempt { ticket, started, stage: Stage::Binding(binding) }) = self.attempts.get_mut(&pod.meta.key())
        else {
            return;
        };
        let is_ours =
            binding.placed.meta.uid == pod.meta.uid && binding.placed.node_name == pod.node_name && binding.tries > 0;
        if is_ours && !std::mem::replace(&mut binding.is_bound, true) {
            tracing::debug!(pod = %pod.meta.key(), node = %pod.node_name, "Bound a pod");
            self.metrics.profiles[profile].attempt(AttemptResult::Scheduled, now - *started);
            self.metrics.profiles[profile].bound(now - binding.sent_at);
            self.metrics.pod_scheduled(ticket.attempts, now - ticket.first_tried.unwrap_or(now));
            let notes = std::mem::take(&mut binding.reservation.notes);
            self.record(Event::of(pod, Happening::Scheduled(pod.node_name.clone(), notes.into())));
        }
    }

    /// Lets go of what a pod reserved, now that it is bound or has gone.
    pub(super) fn abandon(&mut self, binding: Binding, now: Instant) {
        if binding.reservation.assumed.is_empty() && binding.reservation.preparations.is_empty() {
            return;
        }
        if binding.is_bound {
            self.release(&owner(&binding.placed), &binding.reservation, false);
        } else {
            self.set_timer(now + SETTLING_TIME, Timer::Release(owner(&binding.placed), binding.reservation));
        }
    }

    pub(super) fn release(&mut self, owner: &Key, reservation: &Reservation, undoes: bool) {
        for object in &reservation.assumed {
            self.scheduler.cluster.release(owner, object);
            self.announce(Some(object), None);
        }
        let patches = reservation
            .preparations
            .iter()
            .filter(|_| undoes)
            .filter_map(|preparation| preparation.undo(&self.scheduler.cluster));
        self.outbox.urgent.extend(patches.map(|patch| Pending::Ready(Job::Patch(patch, None))));
    }

    /// Takes a pod that is known not to be bound off its node, and puts it back in the queue.
    fn unassume(&mut self, key: &Key, error: Option<String>, now: Instant) {
        let Some(Attempt { ticket, started, stage: Stage::Binding(binding) }) = self.attempts.remove(key) else {
            return;
        };
        let before: Option<Object> = self.scheduler.cluster.remove(Kind::Pod, key);
        self.announce(before.as_ref(), None);
        self.evicted.remove(&binding.placed.meta.uid);
        self.release(&owner(&binding.placed), &binding.reservation, true);
        match error {
            Some(message) => self.fail(ticket, message, started, now),
            None => self.queue.requeue(ticket, now),
        }
    }
}
