//! The live scheduler as a state machine: changes, outcomes and the time go in, and jobs come out.
//!
//! A pod of ours is in exactly one place: the queue, an [`Attempt`], or the cluster as a bound pod. From the moment it
//! is given a node until that is known to have failed, the cluster counts it there.

mod binding;
mod deciding;
mod following;
mod jobs;
mod preempting;
mod reporting;
mod taints;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use saihai_config::Config;
use saihai_engine::queue::{Instant, Queue, Ticket};
use saihai_engine::{Change, Cluster, Failure, Reservation, Scheduler};
use saihai_objects::{Key, Kind, Object, Pod, Text, Time};

use self::binding::Binding;
pub use self::jobs::{Consultation, Counsel, Event, Happening, Job, Outcome, Report, Setback};
use self::jobs::{Outbox, Pending};
use crate::extenders::Extenders;
use crate::metrics::Metrics;

/// How often waits are looked at again, gauges set and memory given back.
const TICK: Duration = Duration::from_millis(500);

pub struct Settings {
    pub config: Config,
    pub extenders: Arc<Extenders>,
    pub seed: u64,
    /// How many writes decisions may run ahead of, which is the most that an urgent pod waits behind.
    pub lookahead: usize,
    pub evicts_for_taints: bool,
}

/// A pod that is out of the queue, and not yet seen to be bound.
struct Attempt {
    ticket: Ticket,
    started: Instant,
    stage: Stage,
}

enum Stage {
    /// With the extenders. The failure is there if they are to review its preemption.
    Consulting(Option<Failure>),
    /// It was woken while its victims are still being evicted.
    AwaitingEvictions,
    Binding(Box<Binding>),
}

enum Timer {
    /// Try this pod's binding again.
    Binding(Key),
    /// Give up what a deleted pod reserved, now that any write in flight has shown in the watch.
    Release(Key, Reservation),
    Job(Job),
    Taint(Key),
    Wake(Key),
}

pub struct Core {
    settings: Settings,
    scheduler: Scheduler,
    queue: Queue,
    attempts: HashMap<Key, Attempt>,
    /// The attempts that have preparations to finish, in the order that they began.
    preparing: Vec<Key>,
    are_preparations_stale: bool,
    /// For each preemptor, how many of its evictions are under way.
    evicting: HashMap<Key, usize>,
    /// The uids of pods that we have deleted, until the watch shows as much.
    evicted: HashSet<Text>,
    reports: HashMap<Key, reporting::Unreported>,
    /// For pods under a NoExecute taint, when their time is up.
    taint_deadlines: HashMap<Key, Instant>,
    /// Pods and nodes as they came, if extenders need them.
    originals: HashMap<(Kind, Key), Arc<str>>,
    /// The pods that wait for their turn with the extenders, and how many have it.
    awaiting_extenders: VecDeque<Key>,
    consulting: usize,
    last_message: Text,
    /// Where the last offer of nodes to the extenders ended.
    offer_cursor: usize,
    timers: BTreeMap<(Instant, u64), Timer>,
    timer_serial: u64,
    next_tick: Instant,
    outbox: Outbox,
    metrics: Arc<Metrics>,
    is_synced: bool,
    is_leading: bool,
}

impl Core {
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Self {
        Self {
            scheduler: Scheduler::new(settings.config.profiles.clone(), Cluster::new(settings.seed)),
            queue: Queue::new(settings.config.backoff),
            attempts: HashMap::default(),
            preparing: Vec::new(),
            are_preparations_stale: false,
            evicting: HashMap::default(),
            evicted: HashSet::default(),
            reports: HashMap::default(),
            taint_deadlines: HashMap::default(),
            originals: HashMap::default(),
            awaiting_extenders: VecDeque::new(),
            consulting: 0,
            last_message: Text::default(),
            offer_cursor: 0,
            timers: BTreeMap::new(),
            timer_serial: 0,
            next_tick: Instant::ZERO,
            outbox: Outbox::default(),
            is_synced: false,
            is_leading: false,
            settings,
            metrics,
        }
    }

    /// Whether to decide. A standby, and a leader that is stopping, only follow.
    pub fn set_leading(&mut self, is_leading: bool) {
        self.is_leading = is_leading;
        if is_leading && self.is_synced {
            self.take_over();
        }
    }

    /// Does what is due, and decides as far ahead as it may. Returns whether there is more to decide at once.
    pub fn work(&mut self, now: Instant, wall_time: Time) -> bool {
        self.scheduler.cluster.now = wall_time;
        if now >= self.next_tick {
            self.tick(now);
        }
        while let Some(entry) = self.timers.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove() {
                Timer::Binding(key) => self.outbox.urgent.push_back(Pending::Bind(key)),
                Timer::Release(owner, reservation) => self.release(&owner, &reservation, true),
                Timer::Job(job) => self.outbox.urgent.push_back(Pending::Ready(job)),
                Timer::Wake(key) => self.queue.wake(&key),
                Timer::Taint(key) => self.on_taint_deadline(&key, now),
            }
        }
        let has_more = self.is_leading && self.is_synced && self.decide_some(now);
        if std::mem::take(&mut self.are_preparations_stale) {
            self.advance_preparations(now);
        }
        has_more
    }

    /// When [`Self::work`] is next needed, if nothing happens before.
    pub fn next_deadline(&self) -> Instant {
        self.timers.keys().next().map_or(self.next_tick, |(at, _)| self.next_tick.min(*at))
    }

    pub fn has_jobs(&self) -> bool {
        self.outbox.has_jobs()
    }

    pub fn next_job(&mut self, now: Instant) -> Option<Job> {
        loop {
            let job = match self.outbox.pop()? {
                Pending::Bind(key) => self.binding_job(&key, now),
                Pending::Report(key) => self.report_job(&key),
                Pending::Ready(job) => Some(job),
            };
            if job.is_some() {
                return job;
            }
        }
    }

    pub fn next_consultation(&mut self) -> Option<Consultation> {
        self.outbox.consultations.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.outbox.events.is_empty()
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.outbox.events.pop_front()
    }

    pub fn record(&mut self, event: Event) {
        if !self.outbox.push_event(event) {
            self.metrics.events_dropped.inc();
        }
    }

    pub fn complete(&mut self, job: Job, outcome: Outcome, now: Instant) {
        match job {
            Job::Bind { pod, .. } => self.on_bind(&pod, outcome.map(drop), now),
            Job::Verify(pod) => self.on_verify(&pod, outcome, now),
            Job::Patch(_, Some(pod)) => self.on_preparation_write(&pod, outcome.map(drop), now),
            Job::Report(report) => self.on_report(report, outcome.map(drop)),
            Job::Evict { victim, preemptor } => self.on_eviction(victim, preemptor, outcome.map(drop), now),
            Job::Patch(ref patch, None) => match outcome {
                Err(setback) if setback.is_transient => self.set_timer(now + TICK, Timer::Job(job)),
                Err(setback) => {
                    tracing::warn!(kind = %patch.kind, object = %patch.key, error = setback.message, "Cannot write")
                }
                Ok(_) => {}
            },
        }
    }

    /// The pods that `/metrics/resources` lists: none on a standby.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.scheduler.cluster.placed_pods().chain(self.queue.pods()).filter(|_| self.is_leading).map(|pod| &**pod)
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        self.are_preparations_stale = true;
        self.metrics.set_pending(self.queue.lengths());
        self.metrics.nodes.set(self.scheduler.cluster.node_count() as i64);
        self.metrics
            .assumed_pods
            .set(self.attempts.values().filter(|attempt| matches!(attempt.stage, Stage::Binding(_))).count() as i64);
        self.metrics.events_queued.set(self.outbox.events.len() as i64);
        self.outbox.shrink();
        self.reports.shrink_to(2 * self.reports.len());
    }

    fn set_timer(&mut self, at: Instant, timer: Timer) {
        self.timer_serial += 1;
        self.timers.insert((at, self.timer_serial), timer);
    }

    /// Tells the queue and the preparations that something went from one state to another.
    fn announce(&mut self, before: Option<&Object>, after: Option<&Object>) {
        self.are_preparations_stale |= after.is_none_or(|object| object.kind() != Kind::Pod);
        if let Some(change) = Change::between(before, after) {
            let woken = self.queue.notice(&change, &self.scheduler);
            self.metrics.queued("backoff", "ClusterChange", woken);
        }
    }

    /// The attempt at this very pod, and not at a later one of its name.
    fn attempt_at(&mut self, pod: &Pod) -> Option<&mut Attempt> {
        self.attempts.get_mut(&pod.meta.key()).filter(|attempt| attempt.ticket.pod.meta.uid == pod.meta.uid)
    }

    /// The place of the pod's profile.
    fn profile_index(&self, pod: &Pod) -> usize {
        self.scheduler.profiles().iter().position(|profile| profile.name() == pod.scheduler_name()).unwrap_or(0)
    }
}
