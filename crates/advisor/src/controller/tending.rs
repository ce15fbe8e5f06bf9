//! Looks at every workload that has a policy or a journal, and makes the writes that wait for nothing.
//!
//! The caches only say that something is to be done. What is written is decided on a fresh read.

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use saihai_client::Client;
use saihai_manifests::WorkloadName;
use saihai_objects::Key;
use saihai_runtime::wall_time;

use super::Controller;
use super::statuses::Tended;
use crate::api::{Mode, Policy, Spec, State};
use crate::cluster::{ActionError, Observed, resize_all};
use crate::resizing::{Entry, Journal, KINDS, Plan, Pod, Situation, Stage, Standing, Step, Workload};

/// After so many, the other workloads have their turn.
const STEPS_AT_ONCE: usize = 4;
const AFTER_FAILED_WRITE: Duration = Duration::from_secs(30);

/// Why a workload's next step was not taken, and until when it is not tried again.
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub message: String,
    pub until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ObstacleKind {
    NotProved(Urgency),
    ResizeRefused,
    WriteRefused,
}

/// The most pressing first. Growth is proved before any shrinking, so that it does not count on room that is not free yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    AfterKill,
    Growing,
    Spreading,
    Canary,
}

impl Urgency {
    pub fn of(plans: &[Plan], is_urgent: bool) -> Self {
        match plans.first().and_then(|plan| plan.entry.journal.change()).map(|change| change.stage) {
            _ if is_urgent => Self::AfterKill,
            Some(Stage::Growing) => Self::Growing,
            Some(Stage::Spreading) => Self::Spreading,
            _ => Self::Canary,
        }
    }
}

#[derive(Clone)]
pub struct Candidate {
    pub name: WorkloadName,
    pub urgency: Urgency,
    pub is_in_flight: bool,
    freed_per_month: f64,
}

impl Controller {
    pub(super) async fn keep_tending(&self, client: &Client) {
        loop {
            self.tick().await;
            if !self.is_synced() {
                continue;
            }
            for name in self.look_at_all() {
                if let Err(error) = self.act(client, &name).await {
                    self.fail("resize", format_args!("{name}: {error}"));
                }
            }
        }
    }

    /// Those that select it, the one that counts first.
    pub(super) fn policies_of(&self, workload: &Workload) -> Vec<Rc<Policy>> {
        let mut policies = self.policies.in_namespace(&workload.name.namespace);
        policies.retain(|policy| policy.selects(&workload.labels));
        policies.sort_by_key(|policy| policy.meta.creation_timestamp);
        policies
    }

    /// Puts together all that is known of a workload.
    pub(super) fn in_situation<T>(
        &self,
        workload: &Workload,
        pods: &[&Pod],
        decide: impl FnOnce(Situation<'_>) -> T,
    ) -> T {
        let as_allowed = |policy: &Rc<Policy>| {
            let may_act = self.options.auto_applies && policy.problem.is_none();
            Spec { mode: if may_act { policy.spec.mode } else { Mode::Recommend }, ..policy.spec.clone() }
        };
        let policy = self.policies_of(workload).first().map(as_allowed);
        let (surveyed, throttling, obstacles) =
            (self.surveyed.borrow(), self.throttling.borrow(), self.obstacles.borrow());
        let refusal = obstacles.get(&workload.name).filter(|obstacle| obstacle.kind == ObstacleKind::ResizeRefused);
        let (casualties, journals) = (self.casualties.borrow(), self.journals.borrow());
        let pods = &Vec::from_iter(pods.iter().copied().chain(casualties.evicted_of(workload)));
        decide(Situation {
            lost_journal: journals.lost(workload),
            policy: policy.as_ref(),
            advice: surveyed.advice.get(&workload.name),
            throttling: throttling.get(&workload.name),
            refusal: refusal.map(|obstacle| &*obstacle.message),
            ..Situation::without_policy(workload, pods, wall_time())
        })
    }

    pub(super) fn next_step(&self, observed: &Observed) -> Step {
        self.in_situation(&observed.workload, &Vec::from_iter(&observed.pods), |situation| situation.next_step())
    }

    pub(super) fn all_workloads(&self) -> impl Iterator<Item = Rc<Workload>> {
        self.workloads.iter().flat_map(super::Cache::all)
    }

    /// Returns the workloads that have a write due, those in the middle of a change first.
    fn look_at_all(&self) -> Vec<WorkloadName> {
        self.obstacles.borrow_mut().retain(|_, obstacle| Instant::now() < obstacle.until);
        let pods = self.pods.all();
        let mut of_workloads = HashMap::<&WorkloadName, Vec<&Pod>>::default();
        pods.iter().for_each(|pod| of_workloads.entry(&pod.workload).or_default().push(pod));
        let in_flight = self.changes_in_flight();
        let uids = HashSet::from_iter(self.all_workloads().map(|workload| workload.uid.clone()));
        self.journals.borrow_mut().retain(|known| uids.contains(&known.uid));

        let (mut due, mut candidates, mut all) = (Vec::new(), Vec::new(), Vec::new());
        for workload in self.all_workloads() {
            let policies = self.policies_of(&workload);
            self.journals.borrow_mut().note(&workload);
            if policies.is_empty() && workload.journal().is_none() {
                continue;
            }
            let mut own = of_workloads.remove(&workload.name).unwrap_or_default();
            own.retain(|pod| workload.owns(pod));
            let (step, size, goal, lag, freed_per_month) = self.in_situation(&workload, &own, |situation| {
                let freed = situation.advice.map_or(0.0, |advice| advice.freed_per_month);
                (situation.next_step(), situation.size(), situation.goal(), situation.lagging_pod(), freed)
            });
            let (name, change) = (workload.name.clone(), workload.journal().and_then(Journal::change));
            let obstacle = self.obstacles.borrow().get(&name).map(|own| (own.kind, own.message.clone()));
            let state = if change.is_some() { State::Changing } else { State::HeldBack };
            let standing = match (step, obstacle) {
                (Step::Wait(standing), _) => standing,
                _ if !self.options.auto_applies => {
                    let message =
                        "auto-apply is off in the middle of its change; `saihai advisor undo` takes that back".into();
                    Standing { state: State::HeldBack, message }
                }
                (_, Some((ObstacleKind::WriteRefused, message))) => Standing { state, message },
                (Step::Begin { plans, is_urgent }, obstacle) => {
                    let (urgency, is_in_flight) =
                        (Urgency::of(&plans, is_urgent), change.is_some_and(|own| own.is_in_flight()));
                    let candidate = Candidate { name, urgency, is_in_flight, freed_per_month };
                    let message = match obstacle {
                        Some((ObstacleKind::NotProved(of), message)) if of == urgency => message,
                        _ if !self.has_slot_for(&candidate, in_flight) => {
                            "it waits, since too many changes are in flight".into()
                        }
                        _ => {
                            candidates.push(candidate);
                            "its next change is being proved".into()
                        }
                    };
                    Standing { state, message }
                }
                (Step::Record(_) | Step::Resize(_), _) => {
                    due.push((change.is_none(), name));
                    Standing { state: State::Changing, message: "it is being written to".into() }
                }
            };
            all.push(Tended { workload, policies, standing, size, goal, lag, freed_per_month });
        }
        candidates.sort_by(|a, b| a.urgency.cmp(&b.urgency).then(b.freed_per_month.total_cmp(&a.freed_per_month)));
        self.candidates.replace(candidates);
        self.statuses.replace(self.statuses_of(&all));
        self.report_on_pods(&pods, &all);
        self.metrics.show_workloads(&all, in_flight);
        due.sort();
        due.into_iter().map(|(_, name)| name).collect()
    }

    async fn act(&self, client: &Client, name: &WorkloadName) -> Result<(), ActionError> {
        for _ in 0..STEPS_AT_ONCE {
            let observed = match Observed::read(client, name).await {
                Err(ActionError::NotFound) => break,
                outcome => outcome?,
            };
            match self.next_step(&observed) {
                Step::Record(entry) => self.record(client, &observed, &entry).await?,
                Step::Resize(resizes) => {
                    if let Err(error) = resize_all(client, &resizes).await {
                        self.note_refusal(name, ObstacleKind::ResizeRefused, &error);
                        return Err(error.into());
                    }
                }
                Step::Wait(_) | Step::Begin { .. } => break,
            }
        }
        Ok(())
    }

    /// After a conflict nothing is written, and the next look decides anew.
    pub(super) async fn record(&self, client: &Client, observed: &Observed, entry: &Entry) -> Result<(), ActionError> {
        let (name, before) = (&observed.workload.name, observed.workload.journal());
        let written = match observed.record(client, entry).await {
            Err(error) if error.is_conflict() => return Ok(()),
            outcome => outcome.inspect_err(|error| self.note_refusal(name, ObstacleKind::WriteRefused, error))?,
        };
        // A refusal is of the size that was asked for, and must not keep another from being restored.
        self.obstacles.borrow_mut().remove(name);
        let cache = self.workloads.iter().zip(KINDS).find(|(_, (kind, _))| *kind == name.kind);
        if let Some(((cache, _), written)) = cache.zip(written) {
            self.journals.borrow_mut().note(&written);
            cache.update(
                &Key::new(name.namespace.clone(), name.name.clone()),
                &written.resource_version.clone(),
                written,
            );
        }
        let stage = |journal: &Journal| journal.change().map(|change| change.stage);
        if let Some(stage) = stage(&entry.journal).filter(|&new| Some(new) != before.and_then(stage)) {
            self.metrics.stages.get_or_create(&[("stage", format!("{stage:?}"))]).inc();
        }
        if before.is_none_or(|before| before.last_action != entry.journal.last_action) {
            tracing::info!(workload = %name, "{}", entry.journal.last_action);
        }
        Ok(())
    }

    fn note_refusal(&self, name: &WorkloadName, kind: ObstacleKind, error: &saihai_client::Error) {
        if error.status().is_some() && !error.is_transient() {
            let obstacle = Obstacle { kind, message: error.to_string(), until: Instant::now() + AFTER_FAILED_WRITE };
            self.obstacles.borrow_mut().insert(name.clone(), obstacle);
        }
    }
}
