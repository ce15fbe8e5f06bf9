//! Each policy's status.

use std::collections::BTreeMap;
use std::rc::Rc;

use saihai_client::{Client, Patch, Request};
use saihai_objects::Key;
use saihai_runtime::wall_time;
use serde_json::json;

use super::Controller;
use crate::api::{Condition, Mode, POLICIES, Policy, State, Status, WorkloadStatus};
use crate::resizing::{Sizes, Standing, Workload};

const MAX_WORKLOADS_LISTED: usize = 100;

/// A workload, as it was last looked at.
pub struct Tended {
    pub workload: Rc<Workload>,
    /// The one that counts first.
    pub policies: Vec<Rc<Policy>>,
    pub standing: Standing,
    pub size: Sizes,
    pub goal: Option<Sizes>,
    /// A pod that can't get its size, and why.
    pub lag: Option<String>,
    pub freed_per_month: f64,
}

impl Tended {
    fn status_under(&self, policy: &Policy) -> WorkloadStatus {
        let journal = self.workload.journal();
        let Standing { state, message } = match self.policies.first().filter(|first| first.meta.uid != policy.meta.uid)
        {
            Some(other) => Standing {
                state: State::HeldBack,
                message: format!("the older policy {} selects it too", other.meta.name),
            },
            None => self.standing.clone(),
        };
        WorkloadStatus {
            kind: self.workload.name.kind.clone(),
            name: self.workload.name.name.clone(),
            state,
            message,
            current: self.size.clone(),
            recommended: self.goal.clone(),
            last_action: journal.map(|journal| journal.last_action.clone()),
            last_action_time: journal.map(|journal| journal.last_action_time),
        }
    }

    fn is_resized(&self) -> bool {
        let resized = self.workload.journal().and_then(|journal| journal.resized.as_ref());
        resized.is_some_and(|resized| self.size == resized.size && resized.size != resized.original)
    }
}

/// It keeps its time for as long as it keeps its status.
fn condition(policy: &Policy, kind: &str, (status, reason, message): (&str, &str, String)) -> Condition {
    let before = policy.status.conditions.iter().find(|old| old.r#type == kind && old.status == status);
    let last_transition_time = before.map_or_else(wall_time, |old| old.last_transition_time);
    Condition { r#type: kind.into(), status: status.into(), reason: reason.into(), message, last_transition_time }
}

impl Controller {
    /// None before the first survey, so that a restart does not blank them.
    pub(super) fn statuses_of(&self, all: &[Tended]) -> BTreeMap<Key, Status> {
        let mut selected = BTreeMap::<Key, Vec<&Tended>>::new();
        for tended in all {
            tended.policies.iter().for_each(|policy| selected.entry(policy.meta.key()).or_default().push(tended));
        }
        let with_status = |policy: Rc<Policy>| {
            let key = policy.meta.key();
            let status = self.status_of(&policy, &selected.remove(&key).unwrap_or_default())?;
            Some((key, status))
        };
        self.policies.all().into_iter().filter_map(with_status).collect()
    }

    fn status_of(&self, policy: &Policy, selected: &[&Tended]) -> Option<Status> {
        let surveyed = self.surveyed.borrow();
        let ready = match (&policy.problem, surveyed.history.as_ref()?) {
            (Some(problem), _) => ("False", "InvalidSpec", problem.clone()),
            _ if !self.options.auto_applies && policy.spec.mode != Mode::Recommend => {
                ("False", "AutoApplyOff", "the advisor runs with auto-apply off, so it only recommends".into())
            }
            (_, Err(problem)) => ("False", "NoHistory", problem.clone()),
            (None, Ok(())) => ("True", "Advising", String::new()),
        };
        let forecast = surveyed.forecasts.get(&policy.meta.key()).filter(|_| policy.spec.monthly_budget.is_some());
        let of_budget = policy.spec.monthly_budget.map(|budget| {
            let Some(expected) = forecast.map(|forecast| forecast.expected) else {
                return ("Unknown", "TooFewDays", "a forecast takes seven days of records".into());
            };
            let message = format!("the next 30 days are forecast at ${expected:.0}, and the budget is ${budget}");
            if expected > budget.into() { ("False", "OverBudget", message) } else { ("True", "WithinBudget", message) }
        });
        let of_budget = of_budget.map(|verdict| condition(policy, "WithinBudget", verdict));
        let conditions = Vec::from_iter([condition(policy, "Ready", ready)].into_iter().chain(of_budget));

        let mut ranked =
            Vec::from_iter(selected.iter().map(|tended| (tended.status_under(policy), tended.freed_per_month)));
        ranked.sort_by(|(a, a_frees), (b, b_frees)| a.state.cmp(&b.state).then(b_frees.total_cmp(a_frees)));
        let count = |counts: fn(&WorkloadStatus) -> bool| ranked.iter().filter(|(own, _)| counts(own)).count() as u32;
        let of_first = ranked.first().map(|(first, _)| format!("{}: {}", first.name, first.message));
        let of_condition = conditions.iter().find(|own| own.status == "False").map(|own| own.message.clone());
        Some(Status {
            observed_generation: policy.meta.generation,
            selected: ranked.len() as u32,
            recommended: count(|own| own.recommended.is_some()),
            changing: count(|own| own.state == State::Changing),
            resized: selected.iter().filter(|tended| tended.is_resized()).count() as u32,
            held_back: count(|own| matches!(own.state, State::HeldBack | State::OnHold)),
            saving_per_month: ranked
                .iter()
                .filter(|(own, _)| own.recommended.is_some())
                .map(|(_, freed)| freed)
                .sum::<f64>()
                .round() as i64,
            forecast: forecast.map(|forecast| forecast.expected.round() as i64),
            message: of_condition.or(of_first).unwrap_or("it selects no Deployment, StatefulSet or DaemonSet".into()),
            conditions,
            workloads: ranked.into_iter().take(MAX_WORKLOADS_LISTED).map(|(own, _)| own).collect(),
        })
    }

    pub(super) async fn keep_writing_statuses(&self, client: &Client) {
        loop {
            self.tick().await;
            for (key, status) in self.statuses.take() {
                if self.policies.get(&key).is_none_or(|policy| policy.status == status) {
                    continue;
                }
                let path = format!("{}/status", POLICIES.object_path(Some(&key.namespace), &key.name));
                let patch = json!([{"op": "add", "path": "/status", "value": status}]);
                match client.send(Request::patch(Patch::Json, path, patch.to_string())).await {
                    Err(error) if !error.is_not_found() => self.fail("status", format_args!("{key}: {error}")),
                    _ => {}
                }
            }
        }
    }
}
