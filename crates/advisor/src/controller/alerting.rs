//! The rules of the alerts, and their way to the receivers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use saihai_alerts::{Alert, Courier, Receiver, Sent, Severity};
use saihai_client::Client;
use saihai_economy::history::HOUR;
use saihai_history::records::{Record, Records, Topic};
use saihai_manifests::WorkloadName;
use saihai_objects::{Text, Time};
use saihai_runtime::wall_time;

use super::Controller;
use super::statuses::Tended;
use crate::api::State;
use crate::resizing::{HoldReason, Pod};

/// Receivers route by these names, so they must stay as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    OomKilled,
    PodPending,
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

fn kills(pods: &[Rc<Pod>], tended: &[Tended], now: Time) -> Vec<Alert> {
    let mut alerts = BTreeMap::new();
    for pod in pods {
        if let Some(kill) = pod.kills_after(Time(now.0 - HOUR)).next() {
            let summary = format!("{} of {} was OOM-killed at {}.", kill.container, pod.name, kill.time);
            let fix = "Raise its memory; `saihai rightsize` says by how much.".into();
            let first = Alert { fix, impact: 0.0, ..Rule::OomKilled.about(&pod.workload, summary) };
            alerts.entry(&pod.workload).or_insert(first).impact += 1.0;
        }
    }
    for own in tended.iter().filter(|own| own.standing.state < State::Recommended) {
        if let Some(alert) = alerts.get_mut(&own.workload.name) {
            alert.summary += &format!(" Its SizingPolicy says: {}.", own.standing.message);
        }
    }
    alerts.into_values().collect()
}

fn rollback(Tended { workload, .. }: &Tended) -> Option<Alert> {
    let hold = workload.journal()?.hold.as_ref().filter(|hold| hold.reason != HoldReason::Undone)?;
    let WorkloadName { namespace, kind, name } = &workload.name;
    let summary =
        format!("A resize was taken back at {}, since {}. The workload is on hold.", hold.since, hold.message);
    let fix = format!("Once you know why, run `saihai advisor resume -n {namespace} {}/{name}`.", kind.to_lowercase());
    Some(Alert { fix, ..Rule::ResizeRolledBack.about(&workload.name, summary) })
}

impl Controller {
    pub(super) fn report(&self, found: Found) {
        self.board.send_modify(|board| found.into_iter().for_each(|(rule, alerts)| board.report(&rule.name(), alerts)));
        self.metrics.show_alerts(&self.board.borrow());
    }

    pub(super) fn report_kills_and_holds(&self, pods: &[Rc<Pod>], tended: &[Tended]) {
        let rollbacks = tended.iter().filter_map(rollback).collect();
        let at_rest = tended.iter().filter(|own| own.standing.state != State::Changing);
        let stuck = at_rest.filter_map(|own| Some(Rule::ResizeStuck.about(&own.workload.name, own.lag.as_ref()?)));
        self.report(
            [
                (Rule::OomKilled, kills(pods, tended, wall_time())),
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
