//! The assumed pods: from a node being chosen to the pod being bound, or its room being given back.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use saihai_engine::queue::Instant;
use saihai_engine::{Patch, Reservation};
use saihai_objects::{Key, Kind, Pod, Text};

use super::pre_bind::{PreBind, Progress};
use super::scheduling::Scheduling;
use super::{Attempt, AttemptError};
use crate::extenders::Extenders;
use crate::jobs::{Event, EventReason, Job, Outcome, RequestFailure};
use crate::metrics::{AttemptResult, Metrics};
use crate::outbox::Outbox;
use crate::timers::Timers;

/// After this many tries the API server is asked whether the pod is bound.
const MAX_TRIES: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const VERIFY_PERIOD: Duration = Duration::from_secs(1);
/// How long a deleted pod's volumes and devices stay set aside, for its last write to show in the watch.
const SETTLING_TIME: Duration = Duration::from_secs(2);

struct Binding {
    attempt: Attempt,
    /// The pod as the cluster counts it, with its node.
    assumed: Arc<Pod>,
    /// Its preparations have been moved to `pre_bind`.
    reservation: Reservation,
    pre_bind: PreBind,
    is_in_flight: bool,
    tries: u32,
    sent_at: Instant,
    last_failure: Option<RequestFailure>,
    is_bound: bool,
}

impl Binding {
    fn give_back(&self, scheduling: &mut Scheduling, outbox: &mut Outbox) {
        scheduling.release(&self.assumed, &self.reservation);
        for patch in self.pre_bind.undo(scheduling.cluster()) {
            outbox.push_job(Job::Patch(patch));
        }
    }
}

/// A pod that has been taken off its node, and is to go back to the queue.
pub(super) struct Aborted {
    pub attempt: Attempt,
    pub node: Text,
    pub error: Option<AttemptError>,
}

/// What came of asking the API server about a binding that seemed to fail.
pub(super) enum Verified {
    Bound(Arc<Pod>),
    NotBound(Aborted),
    Undecided,
}

enum Timer {
    Retry(Key),
    GiveBack(Box<Binding>),
}

pub(super) struct Bindings {
    by_pod: HashMap<Key, Box<Binding>>,
    /// The pods that are in preBind, in the order that they began.
    preparing: Vec<Key>,
    must_recheck_preparations: bool,
    timers: Timers<Timer>,
    extenders: Arc<Extenders>,
    metrics: Arc<Metrics>,
}

impl Bindings {
    pub fn new(extenders: Arc<Extenders>, metrics: Arc<Metrics>) -> Self {
        Self {
            by_pod: HashMap::default(),
            preparing: Vec::new(),
            must_recheck_preparations: false,
            timers: Timers::default(),
            extenders,
            metrics,
        }
    }

    pub fn assumed_count(&self) -> usize {
        self.by_pod.len()
    }

    pub fn is_assumed(&self, key: &Key) -> bool {
        self.by_pod.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.by_pod.keys()
    }

    pub fn attempt_mut(&mut self, key: &Key) -> Option<&mut Attempt> {
        self.by_pod.get_mut(key).map(|binding| &mut binding.attempt)
    }

    /// Takes on a pod that has just been assumed.
    pub fn start(
        &mut self,
        attempt: Attempt,
        assumed: Arc<Pod>,
        mut reservation: Reservation,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let key = assumed.meta.key();
        let pre_bind = PreBind::new(std::mem::take(&mut reservation.preparations), now);
        if pre_bind.is_empty() {
            outbox.push_binding(key.clone());
        } else {
            self.preparing.push(key.clone());
            self.recheck_preparations();
        }
        let binding = Binding {
            attempt,
            assumed,
            reservation,
            pre_bind,
            is_in_flight: false,
            tries: 0,
            sent_at: now,
            last_failure: None,
            is_bound: false,
        };
        self.by_pod.insert(key, Box::new(binding));
    }

    pub fn retry_at(&mut self, key: Key, at: Instant) {
        self.timers.set(at, Timer::Retry(key));
    }

    pub fn next_deadline(&self) -> Instant {
        self.timers.next_deadline()
    }

    pub fn run_timers(&mut self, scheduling: &mut Scheduling, outbox: &mut Outbox, now: Instant) {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Retry(key) => outbox.push_binding(key),
                Timer::GiveBack(binding) => binding.give_back(scheduling, outbox),
            }
        }
    }

    pub fn recheck_preparations(&mut self) {
        self.must_recheck_preparations = true;
    }

    /// Moves the pods in preBind along, if anything has happened that could. Returns those that failed.
    pub fn advance_preparations(
        &mut self,
        scheduling: &mut Scheduling,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Vec<Aborted> {
        let mut aborted = Vec::new();
        let has_news = scheduling.take_news_for_pre_bind();
        let must_recheck = std::mem::take(&mut self.must_recheck_preparations);
        if !has_news && !must_recheck {
            return aborted;
        }
        for key in std::mem::take(&mut self.preparing) {
            let Some(binding) = self.by_pod.get_mut(&key).filter(|binding| !binding.pre_bind.is_done()) else {
                continue;
            };
            match binding.pre_bind.advance(scheduling.cluster(), now) {
                Ok(Progress::Done) => outbox.push_binding(key),
                Ok(Progress::Waiting) => self.preparing.push(key),
                Ok(Progress::Announce(reason, note)) => {
                    outbox.record(Event::of(&binding.assumed, EventReason::Preparing { reason, note }, now));
                    self.preparing.push(key);
                }
                Ok(Progress::Write(patch)) => {
                    outbox.push_job(Job::PreBind { pod: binding.assumed.clone(), patch });
                    self.preparing.push(key);
                }
                Err(error) => aborted.extend(self.abort(&key, Some(error), scheduling, outbox)),
            }
        }
        aborted
    }

    pub fn on_pre_bind(
        &mut self,
        pod: &Pod,
        outcome: Outcome,
        scheduling: &mut Scheduling,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Option<Aborted> {
        self.recheck_preparations();
        let pre_bind = &mut self.binding_of(pod)?.pre_bind;
        if let Err(error) = pre_bind.on_write(outcome, now) {
            return self.abort(&pod.meta.key(), Some(error), scheduling, outbox);
        }
        if pre_bind.is_done() {
            outbox.push_binding(pod.meta.key());
        }
        None
    }

    /// The request to send for a pod whose turn has come, if any. A pod whose node has gone is aborted.
    pub fn next_request(
        &mut self,
        key: &Key,
        scheduling: &mut Scheduling,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Result<Option<Job>, Box<Aborted>> {
        let Some(binding) = self.by_pod.get_mut(key) else { return Ok(None) };
        if binding.is_bound || binding.is_in_flight || !binding.pre_bind.is_done() {
            return Ok(None);
        }
        let pod = binding.assumed.clone();
        let is_node_gone = scheduling.cluster().node_id(&pod.node_name).is_none();
        if is_node_gone && binding.tries == 0 {
            return match self.abort(key, None, scheduling, outbox) {
                Some(aborted) => Err(Box::new(aborted)),
                None => Ok(None),
            };
        }
        binding.is_in_flight = true;
        if is_node_gone || binding.tries >= MAX_TRIES {
            return Ok(Some(Job::Verify(pod)));
        }
        binding.tries += 1;
        binding.sent_at = now;
        let mut annotations = binding.reservation.annotations.clone();
        for name in &binding.reservation.timestamps {
            annotations.insert(*name, scheduling.cluster().now.0.to_string());
        }
        let labels = binding.reservation.labels.clone();
        Ok(Some(Job::Bind { is_by_extender: self.extenders.bind_instead(&pod), annotations, labels, pod }))
    }

    /// The pod stays assumed: the request may have taken effect, and only the API server can say.
    pub fn on_bind_failure(&mut self, pod: &Pod, failure: RequestFailure, now: Instant) {
        self.metrics.bind_errors.inc();
        let Some(binding) = self.binding_of(pod) else { return };
        tracing::debug!(pod = %pod.meta.key(), error = failure.message, "A binding failed");
        let wait = if failure.is_transient {
            FIRST_RETRY * (1 << binding.tries) / 2
        } else {
            binding.tries = MAX_TRIES;
            Duration::ZERO
        };
        binding.is_in_flight = false;
        binding.last_failure = Some(failure);
        self.retry_at(pod.meta.key(), now + wait);
    }

    pub fn on_verify(
        &mut self,
        pod: &Pod,
        outcome: Outcome,
        scheduling: &mut Scheduling,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Verified {
        let Some(binding) = self.binding_of(pod) else { return Verified::Undecided };
        binding.is_in_flight = false;
        match outcome {
            Ok(Some(current)) if current.meta.uid == pod.meta.uid => {
                if current.is_bound() {
                    return Verified::Bound(current);
                }
                let error = binding.last_failure.take().map(AttemptError::Bind);
                self.abort(&pod.meta.key(), error, scheduling, outbox).map_or(Verified::Undecided, Verified::NotBound)
            }
            Err(failure) if !failure.is_not_found() => {
                self.retry_at(pod.meta.key(), now + VERIFY_PERIOD);
                Verified::Undecided
            }
            // The pod has gone, and the watch will say so.
            Ok(_) | Err(_) => Verified::Undecided,
        }
    }

    /// Counts a binding of ours, and records its event. The reply and the watch both tell of it; the first one counts.
    pub fn note_bound(&mut self, pod: &Pod, profile_index: usize, outbox: &mut Outbox, now: Instant) {
        let Some(binding) = self.by_pod.get_mut(&pod.meta.key()) else { return };
        let Binding { assumed, attempt, tries, .. } = &**binding;
        let is_ours = assumed.meta.uid == pod.meta.uid && assumed.node_name == pod.node_name && *tries > 0;
        if !is_ours || binding.is_bound {
            return;
        }
        tracing::debug!(pod = %pod.meta.key(), node = %pod.node_name, "Bound a pod");
        let profile = &self.metrics.profiles[profile_index];
        profile.attempt(AttemptResult::Scheduled, now - attempt.started);
        profile.bound(now - binding.sent_at);
        self.metrics.pod_scheduled(attempt.ticket.attempts, now - attempt.ticket.first_tried.unwrap_or(now));
        binding.is_bound = true;
        if !binding.reservation.optional_labels.is_empty() {
            outbox.push_job(Job::Patch(Patch::labelling(&pod.meta, &binding.reservation.optional_labels)));
        }
        let notes = std::mem::take(&mut binding.reservation.notes).into();
        outbox.record(Event::of(pod, EventReason::Scheduled { node: pod.node_name.clone(), notes }, now));
    }

    /// Lets go of a pod that is bound or has gone, and of what it reserved. The pod itself stays in the cluster.
    pub fn finish(&mut self, key: &Key, scheduling: &mut Scheduling, now: Instant) {
        let Some(mut binding) = self.by_pod.remove(key) else { return };
        scheduling.queue.wake_next_peer(&mut binding.attempt.ticket);
        if binding.is_bound {
            scheduling.release(&binding.assumed, &binding.reservation);
        } else if !binding.reservation.objects.is_empty() || !binding.pre_bind.is_empty() {
            self.timers.set(now + SETTLING_TIME, Timer::GiveBack(binding));
        }
    }

    /// Takes a victim off its node if it still waits in preBind.
    pub fn interrupt(&mut self, victim: &Pod, scheduling: &mut Scheduling, outbox: &mut Outbox) -> Option<Aborted> {
        self.binding_of(victim).filter(|binding| binding.pre_bind.is_waiting())?;
        self.abort(&victim.meta.key(), Some(AttemptError::Preempted), scheduling, outbox)
    }

    /// Takes a pod that is known not to be bound off its node.
    fn abort(
        &mut self,
        key: &Key,
        error: Option<AttemptError>,
        scheduling: &mut Scheduling,
        outbox: &mut Outbox,
    ) -> Option<Aborted> {
        let binding = self.by_pod.remove(key)?;
        scheduling.remove(Kind::Pod, key);
        binding.give_back(scheduling, outbox);
        Some(Aborted { node: binding.assumed.node_name.clone(), attempt: binding.attempt, error })
    }

    /// The binding of this very pod, and not of a later one of its name.
    fn binding_of(&mut self, pod: &Pod) -> Option<&mut Binding> {
        let binding = self.by_pod.get_mut(&pod.meta.key())?;
        (binding.assumed.meta.uid == pod.meta.uid).then_some(binding)
    }
}
