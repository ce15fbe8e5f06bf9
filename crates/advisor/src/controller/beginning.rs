//! Begins changes, each with a slot under the cap and a proof on the cluster as it is now.

use std::time::Instant;

use saihai_client::Client;
use saihai_runtime::off_thread;

use super::Controller;
use super::proof::Model;
use super::survey::SurveyError;
use super::tending::{Candidate, Obstacle, ObstacleKind, Urgency};
use crate::cluster::Observed;
use crate::resizing::{Plan, Step};

/// After so many, the cluster is read again.
const PROOFS_AT_ONCE: usize = 50;

impl Controller {
    pub(super) fn changes_in_flight(&self) -> usize {
        let workloads = self.all_workloads();
        workloads.filter(|own| own.journal().and_then(|own| own.change()).is_some_and(|own| own.is_in_flight())).count()
    }

    /// The last slot is kept for growth after a kill.
    pub(super) fn has_slot_for(&self, candidate: &Candidate, in_flight: usize) -> bool {
        let most = self.options.max_changes;
        let usable = if candidate.urgency == Urgency::AfterKill { most } else { most.saturating_sub(1).max(1) };
        candidate.is_in_flight || in_flight < usable
    }

    pub(super) async fn keep_beginning(&self, client: &Client) {
        loop {
            self.tick().await;
            let candidates = self.candidates.take();
            if !candidates.is_empty()
                && let Err(error) = self.begin(client, candidates).await
            {
                self.fail("proof", error);
                tokio::time::sleep(self.options.survey_interval / 20).await;
            }
        }
    }

    async fn begin(&self, client: &Client, candidates: Vec<Candidate>) -> Result<(), SurveyError> {
        let mut model = None;
        for candidate in candidates.into_iter().take(PROOFS_AT_ONCE) {
            let is_barred = |obstacle: &Obstacle| obstacle.kind == ObstacleKind::NotProved(candidate.urgency);
            let was_just_tried = self.obstacles.borrow().get(&candidate.name).is_some_and(is_barred);
            if was_just_tried || !self.is_synced() || !self.has_slot_for(&candidate, self.changes_in_flight()) {
                continue;
            }
            if model.is_none() {
                let (dump, options) = (self.read_cluster(client).await?, self.options.clone());
                model = Some(off_thread(move || Model::new(dump, &options.config)).await?);
            }
            if let Err(error) = self.begin_one(client, &mut model, &candidate).await {
                self.fail("resize", format_args!("{}: {error}", candidate.name));
            }
        }
        Ok(())
    }

    async fn begin_one(
        &self,
        client: &Client,
        model: &mut Option<Model>,
        Candidate { name, urgency, .. }: &Candidate,
    ) -> Result<(), crate::cluster::ActionError> {
        let observed = Observed::read(client, name).await?;
        let Step::Begin { plans, is_urgent } = self.next_step(&observed) else { return Ok(()) };
        if Urgency::of(&plans, is_urgent) != *urgency {
            return Ok(());
        }
        let mut hindrance = String::new();
        for plan in plans {
            match prove(client, model, &observed, &plan).await? {
                Ok(()) => return self.record(client, &observed, &plan.entry).await,
                Err(why) => hindrance = why,
            }
        }
        let (what, wait) = match urgency {
            Urgency::AfterKill => ("it was OOM-killed, and can't grow", self.options.survey_interval / 10),
            _ => ("its next change can't begin", self.options.survey_interval),
        };
        let message = format!("{what}, since {hindrance}");
        let obstacle = Obstacle { kind: ObstacleKind::NotProved(*urgency), message, until: Instant::now() + wait };
        self.obstacles.borrow_mut().insert(name.clone(), obstacle);
        Ok(())
    }
}

/// The inner error says why the plan would not work.
async fn prove(
    client: &Client,
    model: &mut Option<Model>,
    observed: &Observed,
    plan: &Plan,
) -> Result<Result<(), String>, saihai_client::Error> {
    if let Some(first) = &plan.first {
        match first.dry_run(client).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => return Ok(Err(format!("the API server would not resize {}: {error}", first.pod.name))),
            Ok(()) => {}
        }
    }
    let (mut moved, name) = (model.take(), observed.workload.name.clone());
    let Plan { size, mode, must_fit, .. } = plan.clone();
    let verdict;
    (verdict, *model) =
        off_thread(move || (moved.as_mut().map(|model| model.prove(&name, &size, mode, &must_fit)), moved)).await;
    Ok(verdict.unwrap_or_else(|| Err("the cluster has not been read".into())))
}
