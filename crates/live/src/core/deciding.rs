//! Taking pods from the queue, and acting on the engine's answers.

use std::sync::Arc;
use std::time::Duration;

use saihai_engine::plugins::dynamic_resources::deallocation;
use saihai_engine::queue::{Instant, Parking, Ticket, is_same_request};
use saihai_engine::{Admission, Advice, Decision, Failure, Remedy};
use saihai_objects::{Key, Kind, Pod, Text};

use super::jobs::Pending;
use super::{Attempt, Consultation, Core, Counsel, Job, Stage};
use crate::extenders::{Subject, residents};
use crate::metrics::AttemptResult;

/// After this many decisions the driver gets a turn, however they came out.
const MAX_BATCH: usize = 256;
/// Pods beyond this many wait their turn with the extenders, and others go by.
const MAX_CONSULTATIONS: usize = 16;
/// As upstream, extenders are offered at least this many nodes.
const MIN_OFFER: usize = 100;

impl Core {
    pub(super) fn decide_some(&mut self, now: Instant) -> bool {
        // Deciding in runs, and not one pod for each binding sent, keeps the index in the processor's cache.
        if self.outbox.urgent.len() > self.settings.lookahead / 2 {
            return false;
        }
        for _ in 0..MAX_BATCH {
            let Some(ticket) =
                (self.outbox.urgent.len() < self.settings.lookahead).then(|| self.queue.pop(now)).flatten()
            else {
                return false;
            };
            let pod = ticket.pod.clone();
            match self.scheduler.admit(&pod) {
                Admission::OtherScheduler => {}
                Admission::Held(_, rejectors) => {
                    self.queue.park(ticket, Parking::Held(rejectors), &self.scheduler, now)
                }
                _ if !self.evicting.is_empty() && self.evicting.contains_key(&pod.meta.key()) => {
                    self.set_aside(ticket, Stage::AwaitingEvictions, now)
                }
                _ if self.settings.extenders.have_a_say(&pod) => {
                    self.set_aside(ticket, Stage::Consulting(None), now);
                    self.awaiting_extenders.push_back(pod.meta.key());
                    self.consult();
                }
                Admission::Admitted => self.decide(ticket, None, now, now),
            }
        }
        true
    }

    fn set_aside(&mut self, ticket: Ticket, stage: Stage, now: Instant) {
        self.attempts.insert(ticket.pod.meta.key(), Attempt { ticket, started: now, stage });
    }

    fn decide(&mut self, mut ticket: Ticket, advice: Option<Arc<Advice>>, started: Instant, now: Instant) {
        // The one clock here. It feeds metrics, and no choice.
        let stopwatch = std::time::Instant::now();
        let decision = self.scheduler.decide(&ticket.pod, advice.as_ref());
        let assumed =
            if let Decision::Fits(placement) = &decision { Some(self.assume(&ticket.pod, placement)) } else { None };
        let (elapsed, profile) = (stopwatch.elapsed(), self.profile_index(&ticket.pod));
        self.metrics.algorithm.observe(elapsed.as_secs_f64());
        self.metrics.profiles[profile].decided(assumed.is_some(), elapsed);
        match (decision, assumed) {
            (Decision::Fits(placement), Some(placed)) => {
                self.queue.wake_next_peer(&mut ticket);
                self.start_binding(ticket, placed, placement.reservation, started, now);
            }
            (Decision::Unschedulable(failure), _) => {
                self.metrics.profiles[profile].attempt(AttemptResult::Unschedulable, now - started + elapsed);
                self.on_failure(ticket, failure, advice.as_deref(), now);
            }
            (Decision::Unsupported(message), _) => {
                self.report(&ticket.pod, "SchedulerError", message, None);
                self.queue.park(ticket, Parking::Unsupported, &self.scheduler, now);
            }
            (Decision::Error(message), _) => self.fail(ticket, message, started, now),
            (Decision::Fits(_), None) => {}
        }
    }

    /// Ends an attempt in an error. The pod is tried again after its backoff.
    pub(super) fn fail(&mut self, ticket: Ticket, message: String, started: Instant, now: Instant) {
        tracing::warn!(pod = %ticket.pod.meta.key(), error = message, "Cannot schedule a pod; will try again");
        self.metrics.profiles[self.profile_index(&ticket.pod)].attempt(AttemptResult::Error, now - started);
        self.metrics.queued("backoff", "ScheduleAttemptFailure", 1);
        self.withdraw_nomination(&ticket.pod.meta.key());
        self.report(&ticket.pod, "SchedulerError", message, Some(Text::default()));
        self.queue.retry(ticket, now);
    }

    fn on_failure(&mut self, mut ticket: Ticket, mut failure: Failure, advice: Option<&Advice>, now: Instant) {
        let (pod, key) = (ticket.pod.clone(), ticket.pod.meta.key());
        tracing::debug!(pod = %key, message = failure.message, "A pod fits nowhere");
        if matches!(failure.remedy, Remedy::Preempt(_)) || failure.message.contains("preemption: ") {
            self.metrics.preemption_attempts.inc();
        }
        let nominated_node = match std::mem::take(&mut failure.remedy) {
            Remedy::Preempt(candidates) if advice.is_some_and(|advice| advice.wants_all_preemptions) => {
                let residents = residents(&candidates, &self.scheduler.cluster);
                self.consulting += 1;
                self.outbox.consultations.push_back(Consultation::Review {
                    sent: self.original_of(&pod),
                    pod,
                    candidates,
                    residents,
                });
                return self.set_aside(ticket, Stage::Consulting(Some(failure)), now);
            }
            Remedy::Preempt(candidates) => {
                self.queue.wake_next_peer(&mut ticket);
                candidates.into_iter().next().map(|best| self.preempt(&pod, best, &failure.message))
            }
            Remedy::WithdrawNomination => {
                self.withdraw_nomination(&key);
                Some(Text::default())
            }
            Remedy::Deallocate(claim) => {
                self.outbox.urgent.push_back(Pending::Ready(Job::Patch(deallocation(&claim), None)));
                None
            }
            Remedy::None => None,
        };
        // A pod that waits for its victims to go has said so already.
        let has_reported = nominated_node
            .as_ref()
            .map_or_else(|| self.scheduler.cluster.nominated_node(&key).is_some(), |node| !node.is_empty());
        if !has_reported {
            self.report(&pod, "Unschedulable", failure.message, nominated_node);
        }
        self.metrics.queued("unschedulable", "ScheduleAttemptFailure", 1);
        let wait = failure
            .retry_at
            .map(|at| Duration::from_secs(at.0.saturating_sub(self.scheduler.cluster.now.0).max(1) as u64));
        let parking = wait
            .map_or(Parking::Rejected(failure.rejectors), |wait| Parking::RejectedUntil(failure.rejectors, now + wait));
        self.queue.park(ticket, parking, &self.scheduler, now);
    }

    fn original_of(&self, pod: &Pod) -> Subject {
        let original = self.originals.get(&(Kind::Pod, pod.meta.key()));
        original
            .map_or_else(|| Subject::of_pod(pod), |json| Subject { name: pod.meta.name.clone(), json: json.clone() })
    }

    /// Offers the extenders the next pods that wait for them, each with its feasible nodes as of now.
    fn consult(&mut self) {
        // Each answer is for the cluster as it was, so more at once would only go stale.
        while self.consulting < MAX_CONSULTATIONS
            && let Some(key) = self.awaiting_extenders.pop_front()
        {
            let waiting = self.attempts.get(&key).filter(|attempt| matches!(attempt.stage, Stage::Consulting(None)));
            let Some(pod) = waiting.map(|attempt| attempt.ticket.pod.clone()) else { continue };
            let (mut names, total) = (self.scheduler.shortlist(&pod), self.scheduler.cluster.node_count());
            let percentage = match self.settings.config.percentages_of_nodes[self.profile_index(&pod)] {
                0 => 50usize.saturating_sub(total / 125).max(5),
                given => given.into(),
            };
            let most = MIN_OFFER.max(total * percentage / 100);
            if names.len() > most {
                self.offer_cursor = (self.offer_cursor + most) % names.len();
                names.rotate_left(self.offer_cursor);
                names.truncate(most);
            }
            let subject = |name: Text| Subject {
                json: self.originals.get(&(Kind::Node, Key::cluster_scoped(name.clone()))).cloned().unwrap_or_default(),
                name,
            };
            let nodes = names.into_iter().map(subject).collect();
            self.consulting += 1;
            self.outbox.consultations.push_back(Consultation::Advise { sent: self.original_of(&pod), pod, nodes });
        }
    }

    /// `pod` is as it was sent.
    pub fn on_counsel(&mut self, pod: &Pod, counsel: Result<Counsel, String>, now: Instant) {
        self.consulting -= 1;
        let is_awaited = self.attempt_at(pod).is_some_and(|attempt| matches!(attempt.stage, Stage::Consulting(_)));
        if let Some(Attempt { ticket, started, stage }) =
            is_awaited.then(|| self.attempts.remove(&pod.meta.key())).flatten()
        {
            match (counsel, stage) {
                (Err(error), _) => self.fail(ticket, error, started, now),
                _ if !is_same_request(pod, &ticket.pod) || !self.is_leading || !self.is_synced => {
                    self.queue.requeue(ticket, now)
                }
                (Ok(Counsel::Advice(advice)), _) => self.decide_with(ticket, advice, started, now),
                (Ok(Counsel::Candidates(mut candidates)), Stage::Consulting(Some(failure))) => {
                    candidates.retain(|candidate| self.is_still_apt(candidate));
                    let key = ticket.pod.meta.key();
                    let remedy =
                        if candidates.is_empty() { Remedy::WithdrawNomination } else { Remedy::Preempt(candidates) };
                    self.on_failure(ticket, Failure { remedy, ..failure }, None, now);
                    // What changed while it was away went unnoticed.
                    self.set_timer(now + self.settings.config.backoff.max, super::Timer::Wake(key));
                }
                (Ok(Counsel::Candidates(_)), _) => self.queue.requeue(ticket, now),
            }
        }
        self.consult();
    }

    fn decide_with(&mut self, ticket: Ticket, advice: Advice, started: Instant, now: Instant) {
        // If the nodes that they approved have filled up, or others have come free, the extenders are asked again.
        let feasible = self.scheduler.shortlist(&ticket.pod);
        let is_approved = |name: &Text| advice.nodes.get(name).is_some_and(Result::is_ok);
        let was_sampled = advice.nodes.len() >= MIN_OFFER && advice.nodes.values().all(Result::is_err);
        if !feasible.iter().any(is_approved)
            && !was_sampled
            && feasible.iter().any(|name| !advice.nodes.contains_key(name))
        {
            return self.queue.requeue(ticket, now);
        }
        self.decide(ticket, Some(Arc::new(advice)), started, now);
    }
}
