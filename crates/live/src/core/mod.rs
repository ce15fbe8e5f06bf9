//! The live scheduler as a state machine: changes, outcomes and the time go in, and jobs come out.
//!
//! A pod of ours is in exactly one place: the queue, an [`Attempt`] that one of the parts holds, or the cluster as a
//! bound pod. It is *assumed* from the moment it is given a node until it is known to be bound or not, and meanwhile
//! the cluster counts it on that node.
//!
//! Each part owns its state. [`Core`] passes pods between them: in [`following`] for what the watches show, in
//! [`deciding`] for the engine's answers, and in [`outcomes`] for the API server's.

mod bindings;
mod consultations;
mod deciding;
mod following;
mod gang_deciding;
mod gang_holds;
#[cfg(test)]
mod gang_tests;
mod gangs;
mod outcomes;
mod pre_bind;
mod preemptions;
mod reports;
mod scheduling;
#[cfg(test)]
mod tests;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use saihai_config::Config;
use saihai_engine::queue::{Instant, Ticket};
use saihai_engine::{Cluster, Patch};
use saihai_objects::{Key, Pod, Time};

use self::bindings::Bindings;
use self::consultations::Consultations;
pub use self::consultations::{Consultation, ExtenderAnswer, sample_size};
use self::gang_deciding::GroupVersion;
use self::preemptions::Preemptions;
use self::reports::StatusReports;
use self::scheduling::Scheduling;
use crate::extenders::{self, Extenders};
use crate::jobs::{Event, Job, RequestFailure};
use crate::metrics::Metrics;
use crate::outbox::{Outbox, Queued};
use crate::pod_resources::PodListing;
use crate::timers::Timers;

/// How often waits are looked at again, gauges set and memory given back.
const TICK: Duration = Duration::from_millis(500);
/// How long a binding waits before it checks again that no report on its pod is in flight.
const REPORT_WAIT: Duration = Duration::from_millis(10);

pub struct Settings {
    pub config: Config,
    pub extenders: Arc<Extenders>,
    pub seed: u64,
    /// How many writes decisions may run ahead of, which is the most that an urgent pod waits behind.
    pub lookahead: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Role {
    pub is_leading: bool,
    /// Whether the copy of the cluster is good enough to decide on.
    pub is_synced: bool,
}

impl Role {
    pub fn may_act(self) -> bool {
        self.is_leading && self.is_synced
    }
}

/// What a controller beside the core works with: the cluster to read, and the outbox to write to.
pub struct ClusterAccess<'a> {
    pub cluster: &'a Cluster,
    pub outbox: &'a mut Outbox,
    pub role: Role,
}

/// A pod that is out of the queue, and not yet seen to be bound.
struct Attempt {
    ticket: Ticket,
    started: Instant,
}

/// Why an attempt ended in an error. The text goes in the pod's condition.
#[derive(Debug, thiserror::Error)]
enum AttemptError {
    #[error("{0}")]
    Engine(saihai_engine::SchedulingError),
    #[error("{0}")]
    Extender(extenders::Error),
    #[error("running PreBind plugin {plugin:?}: {problem}")]
    PreBind { plugin: &'static str, problem: String },
    #[error("running Bind plugin \"DefaultBinder\": {0}")]
    Bind(RequestFailure),
    #[error("preempted before it was bound")]
    Preempted,
}

enum Timer {
    Tick,
    RetryPatch(Patch),
    RetryEviction(Job),
    WakePod(Key),
}

pub struct Core {
    settings: Settings,
    role: Role,
    has_decided_since_draw: bool,
    scheduling: Scheduling,
    consultations: Consultations,
    preemptions: Preemptions,
    bindings: Bindings,
    reports: StatusReports,
    group_versions_patched: HashMap<GroupVersion, Instant>,
    timers: Timers<Timer>,
    outbox: Outbox,
    metrics: Arc<Metrics>,
}

impl Core {
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Self {
        let mut timers = Timers::default();
        timers.set(Instant::ZERO, Timer::Tick);
        Self {
            role: Role::default(),
            has_decided_since_draw: false,
            scheduling: Scheduling::new(&settings.config, settings.seed, metrics.clone()),
            consultations: Consultations::new(settings.extenders.clone(), &settings.config),
            preemptions: Preemptions::default(),
            bindings: Bindings::new(settings.extenders.clone(), metrics.clone()),
            reports: StatusReports::default(),
            group_versions_patched: HashMap::default(),
            timers,
            outbox: Outbox::new(metrics.events_dropped.clone()),
            settings,
            metrics,
        }
    }

    pub fn set_leading(&mut self, is_leading: bool) {
        self.set_role(Role { is_leading, ..self.role });
    }

    fn set_role(&mut self, role: Role) {
        self.role = role;
        if role.may_act() {
            self.scheduling.adopt_nominations();
            self.hurry_part_bound_gangs();
        }
    }

    /// Does what is due, and decides as far ahead as it may. Returns whether there is more to decide at once.
    pub fn work(&mut self, now: Instant, wall_time: Time) -> bool {
        self.scheduling.scheduler.cluster.now = wall_time;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Tick => self.tick(now),
                Timer::RetryPatch(patch) => self.outbox.push_job(Job::Patch(patch)),
                Timer::RetryEviction(job) => self.outbox.push_job(job),
                Timer::WakePod(key) => self.scheduling.queue.wake(&key),
            }
        }
        self.bindings.run_timers(&mut self.scheduling, &mut self.outbox, now);
        self.wake_due_gangs(now);
        let has_more = self.role.may_act() && self.decide_some(now);
        if self.role.may_act() {
            self.consultations.start_calls(&mut self.scheduling);
        }
        for aborted in self.bindings.advance_preparations(&mut self.scheduling, &mut self.outbox, now) {
            self.return_to_queue(aborted, now);
        }
        has_more
    }

    /// When [`Self::work`] is next needed, if nothing happens before.
    pub fn next_deadline(&self) -> Instant {
        self.timers.next_deadline().min(self.bindings.next_deadline()).min(self.scheduling.gangs.next_deadline())
    }

    pub fn has_jobs(&self) -> bool {
        self.outbox.has_jobs()
    }

    pub fn next_job(&mut self, now: Instant) -> Option<Job> {
        loop {
            let job = match self.outbox.pop()? {
                Queued::Bind(key) => self.binding_job(&key, now),
                Queued::Report(key) => self.reports.start_writing(&key).map(Job::Report),
                Queued::Job(job) => Some(job),
            };
            if job.is_some() {
                return job;
            }
        }
    }

    fn binding_job(&mut self, key: &Key, now: Instant) -> Option<Job> {
        // A condition that landed after the binding would say that a bound pod is not.
        if self.reports.is_in_flight(key) {
            self.bindings.retry_at(key.clone(), now + REPORT_WAIT);
            return None;
        }
        match self.bindings.next_request(key, &mut self.scheduling, &mut self.outbox, now) {
            Ok(job) => job,
            Err(aborted) => {
                self.return_to_queue(*aborted, now);
                None
            }
        }
    }

    pub fn next_consultation(&mut self) -> Option<Consultation> {
        self.consultations.pop_call()
    }

    pub fn has_events(&self) -> bool {
        self.outbox.event_count() > 0
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.outbox.pop_event()
    }

    pub fn record(&mut self, event: Event) {
        self.outbox.record(event);
    }

    pub fn cluster(&self) -> &Cluster {
        self.scheduling.cluster()
    }

    pub fn access(&mut self) -> ClusterAccess<'_> {
        ClusterAccess { cluster: self.scheduling.cluster(), outbox: &mut self.outbox, role: self.role }
    }

    /// The pod, if it is bound and not merely assumed.
    pub fn bound_pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.cluster().placed_pod(key).filter(|_| !self.bindings.is_assumed(key))
    }

    pub fn bound_pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        let placed = self.cluster().node_named(node).into_iter().flat_map(|info| info.pods());
        placed.filter(|pod| !self.bindings.is_assumed(&pod.meta.key())).cloned().collect()
    }

    /// The pods that `/metrics/resources` lists: none on a standby.
    pub fn pods(&self) -> PodListing {
        if !self.role.is_leading {
            return PodListing::default();
        }
        PodListing { placed: Some(self.cluster().fork()), pending: self.scheduling.queue.pods().cloned().collect() }
    }

    fn redraw_ties(&mut self) {
        self.has_decided_since_draw = false;
        self.scheduling.scheduler.redraw_ties();
    }

    fn tick(&mut self, now: Instant) {
        self.timers.set(now + TICK, Timer::Tick);
        self.bindings.recheck_preparations();
        let lengths = self.scheduling.queue.lengths();
        // A pod that its kubelet turns away is replaced in a cluster that looks as it did, and must not meet the same
        // draw. A backlog keeps its rankings: there, each placement draws its node's tie anew.
        if self.has_decided_since_draw && lengths.active == 0 {
            self.redraw_ties();
        }
        if self.role.may_act() {
            self.review_holds(now);
            self.write_group_statuses(now);
            self.reports.write_due(&self.scheduling.queue, &mut self.outbox, now);
        }
        self.metrics.set_pending(lengths);
        self.metrics.nodes.set(self.cluster().node_count() as i64);
        self.metrics.assumed_pods.set(self.bindings.assumed_count() as i64);
        self.metrics.events_queued.set(self.outbox.event_count() as i64);
        self.outbox.shrink();
        self.reports.shrink();
    }
}
