//! The rules of the alerts, and their way to the receivers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use saihai_alerts::{Alert, Courier, Receiver, Sent, Severity};
use saihai_client::Client;
use saihai_history::records::{Record, Records, Topic};
use saihai_manifests::WorkloadName;
use saihai_objects::{Text, Time};
use saihai_runtime::wall_time;

use super::Controller;
use super::recollection::Casualties;
use super::statuses::Tended;
use crate::api::State;
use crate::resizing::{HoldReason, Pod};

/// Receivers route by these names, so they must stay as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    OomKilled,
    PodPending,
    PodNotStarting,
    PodRefused,
    ResizeRolledBack,
    ResizeStuck,
    NearMemoryLimit,
    Throttled,
    RolloutWouldStick,
    DrainWouldStick,
    ZoneLossWouldNotFit,
    AuditFinding,
    OverBudget,
    CostAnomaly,
    Waste,
    CheaperNodes,
}

pub fn rule_names() -> Vec<String> {
    use Rule::*;
    let of_pods =
        [OomKilled, PodPending, PodNotStarting, PodRefused, ResizeRolledBack, ResizeStuck, NearMemoryLimit, Throttled];
    let of_model = [RolloutWouldStick, DrainWouldStick, ZoneLossWouldNotFit, AuditFinding];
    let of_money = [OverBudget, CostAnomaly, Waste, CheaperNodes];
    of_pods.into_iter().chain(of_model).chain(of_money).map(Rule::name).collect()
}

/// What each rule that has been checked has found.
pub type Found = BTreeMap<Rule, Vec<Alert>>;

impl Rule {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn alert(self, namespace: &Text, subject: impl Display, summary: impl Display) -> Alert {
        let severity = match self {
            Self::OomKilled | Self::PodPending | Self::PodRefused => Severity::Critical,
            Self::Waste | Self::CheaperNodes => Severity::Info,
            _ => Severity::Warning,
        };
        let (rule, subject, summary) = (self.name().into(), subject.to_string(), summary.to_string());
        Alert { rule, namespace: namespace.clone(), subject, severity, summary, fix: String::new(), impact: 1.0 }
    }

    pub fn about(self, workload: &WorkloadName, summary: impl Display) -> Alert {
        self.alert(&workload.namespace, workload, summary)
    }
}

/// One alert for each workload, from the first of its pods, with all of them as its impact.
pub fn by_workload(of_pods: impl Iterator<Item = Alert>) -> Vec<Alert> {
    let mut alerts = BTreeMap::new();
    for alert in of_pods {
        alerts.entry(alert.subject.clone()).or_insert(Alert { impact: 0.0, ..alert }).impact += 1.0;
    }
    alerts.into_values().collect()
}

fn kills(casualties: &Casualties, tended: &[Tended]) -> Vec<Alert> {
    by_workload(casualties.iter().map(|(time, pod)| {
        let mut summary = match pod.last_kill() {
            Some(kill) => format!("{} of {} was OOM-killed at {time}.", kill.container, pod.name),
            None => format!("{} was evicted for lack of memory at {time}.", pod.name),
        };
        let own =
            tended.iter().find(|own| own.workload.name == pod.workload && own.standing.state < State::Recommended);
        summary.extend(own.map(|own| format!(" Its SizingPolicy says: {}.", own.standing.message)));
        let fix = "Raise its memory; `saihai rightsize` says by how much.".into();
        Alert { fix, ..Rule::OomKilled.about(&pod.workload, summary) }
    }))
}

fn not_starting(pod: &Pod, long_ago: Time) -> Option<Alert> {
    let (_, why) = pod.start_problem.as_ref().filter(|(since, _)| pod.is_live && *since < long_ago)?;
    let summary = format!("{} has a node, and is still Pending: {why}", pod.name);
    let fix = format!("See `kubectl describe pod -n {} {}`.", pod.workload.namespace, pod.name);
    Some(Alert { fix, ..Rule::PodNotStarting.about(&pod.workload, summary) })
}

fn rollback(Tended { workload, .. }: &Tended) -> Option<Alert> {
    let hold = workload.journal()?.hold.as_ref().filter(|hold| hold.reason != HoldReason::Undone)?;
    let WorkloadName { namespace, kind, name } = &workload.name;
    let summary = format!(
        "On hold from {}, since {}. Its resize is taken back as far as there is room.",
        hold.since, hold.message
    );
    let fix = format!("Once you know why, run `saihai advisor resume -n {namespace} {}/{name}`.", kind.to_lowercase());
    Some(Alert { fix, ..Rule::ResizeRolledBack.about(&workload.name, summary) })
}

impl Controller {
    pub(super) fn report(&self, found: Found) {
        self.board.send_modify(|board| found.into_iter().for_each(|(rule, alerts)| board.report(&rule.name(), alerts)));
        self.metrics.show_alerts(&self.board.borrow());
    }

    pub(super) fn long_ago(&self) -> Time {
        Time(wall_time().0.saturating_sub_unsigned(self.options.pending_after.as_secs()))
    }

    pub(super) fn report_on_pods(&self, pods: &[Rc<Pod>], tended: &[Tended]) {
        self.casualties.borrow_mut().forget_old(wall_time());
        let (kills, long_ago) = (kills(&self.casualties.borrow(), tended), self.long_ago());
        let rollbacks = tended.iter().filter_map(rollback).collect();
        let at_rest = tended.iter().filter(|own| own.standing.state != State::Changing);
        let stuck = at_rest.filter_map(|own| Some(Rule::ResizeStuck.about(&own.workload.name, own.lag.as_ref()?)));
        self.report(
            [
                (Rule::OomKilled, kills),
                (Rule::PodNotStarting, by_workload(pods.iter().filter_map(|pod| not_starting(pod, long_ago)))),
                (Rule::ResizeRolledBack, rollbacks),
                (Rule::ResizeStuck, stuck.collect()),
            ]
            .into(),
        );
    }

    pub(super) async fn keep_alerting(&self, client: &Client, receiver: &Receiver) {
        let mut sent = Sent::default();
        loop {
            let take_own = |record: Record<Sent>| {
                if record.part == receiver.name {
                    sent = record.content;
                }
            };
            match Records(client).read(Topic::Alerts, None, take_own).await {
                Ok(_damaged) => break,
                Err(error) => self.fail("alerts", error),
            }
            tokio::time::sleep(self.options.survey_interval / 20).await;
        }
        let save = async |sent: &Sent| {
            let record = Record { day: None, part: receiver.name.clone(), content: sent };
            Records(client).write(Topic::Alerts, record).await.inspect_err(|error| self.fail("alerts", error)).is_ok()
        };
        Courier::new(receiver.clone(), sent, self.metrics.deliveries.clone()).run(self.board.subscribe(), save).await;
    }
}
