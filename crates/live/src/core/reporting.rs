//! Telling pods why they wait. Each pod has at most one such write queued or in flight, and the latest word wins.

use std::sync::Arc;

use saihai_engine::Patch;
use saihai_engine::plugins::elastic::resource_policy::problem;
use saihai_objects::{Key, Kind, POD_SCHEDULED, Pod, ResourcePolicy, Text};
use serde_json::json;

use super::jobs::Pending;
use super::{Core, Event, Happening, Job, Report, Setback};

#[derive(Default)]
pub(super) struct Unreported {
    next: Option<Report>,
    is_in_flight: bool,
}

impl Core {
    pub(super) fn report(
        &mut self,
        pod: &Arc<Pod>,
        reason: &'static str,
        message: String,
        nominated_node: Option<Text>,
    ) {
        // Replicas are rejected in runs, and can share the text.
        if self.last_message != message {
            self.last_message = message.into();
        }
        let message = self.last_message.clone();
        let is_known = pod.status.condition(POD_SCHEDULED).is_some_and(|c| c.reason == reason && c.message == message)
            && nominated_node.as_ref().is_none_or(|node| *node == pod.status.nominated_node_name)
            && !self.reports.contains_key(&pod.meta.key());
        if !is_known {
            self.record(Event::of(pod, Happening::FailedScheduling(message.clone())));
            self.enqueue(Report { pod: pod.clone(), condition: Some((reason, message)), nominated_node });
        }
    }

    pub(super) fn report_lost_nomination(&mut self, pod: &Arc<Pod>) {
        self.enqueue(Report { pod: pod.clone(), condition: None, nominated_node: Some(Text::default()) });
    }

    fn enqueue(&mut self, mut report: Report) {
        let (key, is_urgent) =
            (report.pod.meta.key(), report.nominated_node.as_ref().is_some_and(|node| !node.is_empty()));
        let entry = self.reports.entry(key.clone()).or_default();
        let earlier = entry.next.take();
        let is_queued = earlier.is_some();
        if let Some(earlier) = earlier {
            report.condition = report.condition.or(earlier.condition);
            report.nominated_node = report.nominated_node.or(earlier.nominated_node);
        }
        entry.next = Some(report);
        match (entry.is_in_flight, is_urgent) {
            (false, true) => self.outbox.urgent.push_back(Pending::Report(key)),
            (false, false) if !is_queued => self.outbox.reports.push_back(key),
            _ => {}
        }
    }

    pub(super) fn is_reporting(&self, key: &Key) -> bool {
        !self.reports.is_empty() && self.reports.get(key).is_some_and(|entry| entry.is_in_flight)
    }

    pub(super) fn cancel_report(&mut self, key: &Key) {
        if self.is_reporting(key) {
            self.reports.insert(key.clone(), Unreported { next: None, is_in_flight: true });
        } else if !self.reports.is_empty() {
            self.reports.remove(key);
        }
    }

    pub(super) fn report_job(&mut self, key: &Key) -> Option<Job> {
        let entry = self.reports.get_mut(key).filter(|entry| !entry.is_in_flight)?;
        let report = entry.next.take()?;
        entry.is_in_flight = true;
        Some(Job::Report(report))
    }

    pub(super) fn on_report(&mut self, report: Report, outcome: Result<(), Setback>) {
        let key = report.pod.meta.key();
        let next = self.reports.remove(&key).and_then(|entry| entry.next);
        let still_waits = self.queue.get(&key).is_some_and(|pod| pod.meta.uid == report.pod.meta.uid);
        match outcome {
            Err(setback) if setback.is_transient && still_waits => self.enqueue(report),
            Err(setback) if still_waits && setback.code != Some(404) => {
                tracing::warn!(pod = %key, error = setback.message, "Cannot write a pod's condition")
            }
            _ => {}
        }
        next.into_iter().for_each(|next| self.enqueue(next));
    }

    pub(super) fn report_on_policy(&mut self, policy: &ResourcePolicy) {
        let problem: Text = problem(&policy.spec).unwrap_or_default().into();
        let meta = &policy.meta;
        if policy
            .status
            .conditions
            .iter()
            .any(|c| c.kind == "Valid" && c.message == problem && c.observed_generation == meta.generation)
        {
            return;
        }
        let (status, reason) = if problem.is_empty() { ("True", "Valid") } else { ("False", "InvalidSpec") };
        let condition = json!({
            "type": "Valid", "status": status, "reason": reason, "message": problem,
            "observedGeneration": meta.generation, "lastTransitionTime": self.scheduler.cluster.now,
        });
        let patch = Patch::new(Kind::ResourcePolicy, meta, json!({"status": {"conditions": [condition]}}));
        self.outbox.urgent.push_back(Pending::Ready(Job::Patch(patch, None)));
        if !problem.is_empty() {
            let (regarding, uid, profile) = (meta.key(), meta.uid.clone(), self.scheduler.profiles()[0].name().clone());
            self.record(Event {
                kind: Kind::ResourcePolicy,
                regarding,
                uid,
                profile,
                happening: Happening::InvalidPolicy(problem),
                tries: 0,
            });
        }
    }
}
