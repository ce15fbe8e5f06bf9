//! Sends the core's jobs as fast as the API server takes them, and its events when no job waits.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use saihai_client::{Client, Limiter, Permit, Rate};
use saihai_objects::{Labels, Pod};
use tokio::task::spawn_local;

use super::startup::Served;
use super::{Following, requests};
use crate::controllers::Controllers;
use crate::core::{Consultation, Core, ExtenderAnswer};
use crate::extenders::Extenders;
use crate::jobs::{Event, Job, Outcome, RequestFailure};
use crate::metrics::Metrics;

/// Few enough that a binding which comes meanwhile finds the API server free.
const MAX_EVENTS_IN_FLIGHT: usize = 16;
/// With more jobs in flight than this, the API server has a backlog that events would only slow.
const FEW_JOBS: usize = 2;
const MAX_EVENT_TRIES: u8 = 8;
const EVENT_RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A stream of requests with a limiter of its own.
struct Lane {
    limiter: Limiter,
    /// Whether a task is waiting for a permit.
    is_waiting: Cell<bool>,
}

pub struct Sender {
    following: Rc<Following<Controllers>>,
    client: Client,
    served: Served,
    extenders: Arc<Extenders>,
    metrics: Arc<Metrics>,
    jobs: Lane,
    events: Lane,
    /// Bindings that are with an extender, and hold no permit.
    delegated: Cell<usize>,
    hostname: String,
    event_serial: Cell<u64>,
}

impl Sender {
    pub fn new(
        following: Rc<Following<Controllers>>,
        client: Client,
        served: Served,
        extenders: Arc<Extenders>,
        rate: Option<Rate>,
        metrics: Arc<Metrics>,
    ) -> Rc<Self> {
        let lane = || Lane { limiter: Limiter::new(rate), is_waiting: Cell::new(false) };
        let event_serial = Cell::new(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        Rc::new(Self {
            following,
            client,
            served,
            extenders,
            metrics,
            jobs: lane(),
            events: lane(),
            delegated: Cell::new(0),
            hostname: saihai_runtime::hostname(),
            event_serial,
        })
    }

    /// Starts whatever may start now.
    pub fn dispatch(self: &Rc<Self>) {
        while let Some(consultation) = self.with_core(|core, _| core.next_consultation()) {
            spawn_local(self.clone().consult(consultation));
        }
        self.fill(|sender| &sender.jobs, Self::has_jobs, Self::start_job);
        self.fill(|sender| &sender.events, Self::may_send_event, Self::start_event);
    }

    fn with_core<T>(&self, action: impl FnOnce(&mut Core, Duration) -> T) -> T {
        self.following.with(|controllers, now| action(&mut controllers.core, now))
    }

    fn has_jobs(&self) -> bool {
        self.with_core(|core, _| core.has_jobs())
    }

    fn may_send_event(&self) -> bool {
        self.events.limiter.in_flight() < MAX_EVENTS_IN_FLIGHT
            && self.jobs.limiter.in_flight() <= FEW_JOBS
            && self.with_core(|core, _| core.has_events() && !core.has_jobs())
    }

    /// Starts requests in a lane for as long as they are wanted and its limiter allows.
    fn fill(self: &Rc<Self>, lane: fn(&Self) -> &Lane, is_wanted: fn(&Self) -> bool, start: fn(&Rc<Self>, Permit)) {
        while is_wanted(self) {
            let Lane { limiter, is_waiting } = lane(self);
            if let Some(permit) = limiter.try_acquire() {
                start(self, permit);
                continue;
            }
            // At the cap, the next request to end brings us back here. Only a pause or a rate limit needs a task to wait.
            if limiter.in_flight() < limiter.cap() && !is_waiting.get() {
                is_waiting.set(true);
                let sender = self.clone();
                spawn_local(async move {
                    start(&sender, lane(&sender).limiter.acquire().await);
                    lane(&sender).is_waiting.set(false);
                    sender.following.has_news.notify_one();
                });
            }
            return;
        }
    }

    fn start_job(self: &Rc<Self>, permit: Permit) {
        if let Some(job) = self.with_core(|core, now| core.next_job(now)) {
            spawn_local(self.clone().perform(job, permit));
        }
    }

    async fn perform(self: Rc<Self>, job: Job, permit: Permit) {
        let outcome = match &job {
            Job::Bind { pod, annotations, labels, is_by_extender: true } => {
                drop(permit);
                self.following.has_news.notify_one();
                self.delegated.update(|count| count + 1);
                // Boxed, so that its large future does not add to the size of every other job's task.
                let outcome = Box::pin(self.bind_by_extender(pod, labels, annotations)).await;
                self.delegated.update(|count| count - 1);
                outcome
            }
            _ => {
                let result = requests::perform(&self.client, &self.served, &job).await;
                permit.finish(&result);
                result.map_err(RequestFailure::from)
            }
        };
        self.following.with(|controllers, now| controllers.complete(job, outcome, now));
        self.following.has_news.notify_one();
    }

    async fn bind_by_extender(&self, pod: &Pod, labels: &Labels, annotations: &Labels) -> Outcome {
        requests::decorate(&self.client, pod, labels, annotations).await?;
        if !self.client.may_write() {
            return Err(saihai_client::Error::Fenced.into());
        }
        self.extenders.bind(pod, &pod.node_name).await?;
        Ok(None)
    }

    fn start_event(self: &Rc<Self>, permit: Permit) {
        if let Some(event) = self.with_core(|core, _| core.next_event()) {
            spawn_local(self.clone().send_event(event, permit));
        }
    }

    async fn send_event(self: Rc<Self>, event: Event, permit: Permit) {
        self.event_serial.update(|serial| serial + 1);
        let request = requests::event(&event, &self.hostname, self.event_serial.get(), self.following.origin.elapsed());
        let result = self.client.send(request).await;
        if result.as_ref().is_err_and(|error| error.is_transient()) {
            tokio::time::sleep(EVENT_RETRY_PAUSE).await;
        }
        permit.finish(&result);
        match result {
            Err(error) if error.is_transient() && event.tries < MAX_EVENT_TRIES => {
                self.with_core(|core, _| core.record(Event { tries: event.tries + 1, ..event }));
            }
            Err(error) => {
                tracing::debug!(object = %event.regarding, %error, "Dropping an event");
                self.metrics.events_dropped.inc();
            }
            Ok(_) => {}
        }
        self.following.has_news.notify_one();
    }

    async fn consult(self: Rc<Self>, consultation: Consultation) {
        let (answer, pod) = match consultation {
            Consultation::FilterAndPrioritize { pod, sent, nodes } => {
                (self.extenders.filter_and_prioritize(&pod, &sent, nodes).await.map(ExtenderAnswer::Advice), pod)
            }
            Consultation::ProcessPreemption { pod, sent, candidates, residents } => (
                self.extenders
                    .process_preemption(&pod, &sent, candidates, residents)
                    .await
                    .map(ExtenderAnswer::Candidates),
                pod,
            ),
        };
        self.with_core(|core, now| core.on_extender_answer(&pod, answer, now));
        self.following.has_news.notify_one();
    }

    pub async fn wait_for_jobs(&self, limit: Duration) {
        wait_while(limit, || self.has_jobs() || self.jobs.limiter.in_flight() + self.delegated.get() > 0).await;
    }

    pub async fn wait_for_events(&self, limit: Duration) {
        wait_while(limit, || self.events.limiter.in_flight() > 0 || self.with_core(|core, _| core.has_events())).await;
    }
}

async fn wait_while(limit: Duration, is_busy: impl Fn() -> bool) {
    let started = std::time::Instant::now();
    while is_busy() && started.elapsed() < limit {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
