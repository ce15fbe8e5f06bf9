//! The pods that have waited long for a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use saihai_alerts::{Alert, Severity};
use saihai_analysis::{Outcome, Result, Target, World, counted, explain};
use saihai_economy::sizing::Ownership;
use saihai_manifests::{Dump, WorkloadName};
use saihai_objects::{Key, POD_SCHEDULED, Pod, Text, Time};

use super::alerting::Rule;

/// The others have their scheduler's message.
const MAX_EXPLAINED: usize = 50;

/// For each pod that was seen with a gate, when it was first seen without.
#[derive(Default)]
pub struct Waits(BTreeMap<Text, Option<Time>>);

impl Waits {
    /// The UIDs of the pods that have waited since before `long_ago`. One with a gate waits on purpose, as in a queue
    /// of jobs, and so does a placeholder, which has a negative priority.
    pub fn long_ones(&mut self, dump: &Dump, now: Time, long_ago: Time) -> BTreeSet<Text> {
        let (before, mut found) = (std::mem::take(&mut self.0), BTreeSet::new());
        for pod in dump.all::<Pod>().filter(|pod| !pod.is_bound() && pod.priority() >= 0) {
            let since = match before.get(&pod.meta.uid) {
                _ if !pod.spec.scheduling_gates.is_empty() => self.0.entry(pod.meta.uid.clone()).or_insert(None),
                Some(ungated) => self.0.entry(pod.meta.uid.clone()).or_insert(ungated.or(Some(now))),
                None => &pod.meta.creation_timestamp,
            };
            found.extend(since.is_some_and(|since| since < long_ago).then(|| pod.meta.uid.clone()));
        }
        found
    }
}

/// One for each workload, with `explain`'s cause and fix.
pub fn alerts(world: &mut World, has_waited: &BTreeSet<Text>) -> Result<Vec<Alert>> {
    let (ownership, mut groups) = (Ownership::in_world(world), BTreeMap::<WorkloadName, Vec<Arc<Pod>>>::new());
    for pod in world.pending.iter().filter(|pod| has_waited.contains(&pod.meta.uid)) {
        groups.entry(ownership.of(pod)).or_default().push(pod.clone());
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, pods)| std::cmp::Reverse(pods.len()));

    let target = |(_, pods): &(_, Vec<Arc<Pod>>)| {
        let Key { namespace, name } = pods[0].meta.key();
        Target { namespace: Some(namespace), kind: None, name }
    };
    let targets = groups.iter().take(MAX_EXPLAINED).map(target).collect();
    let question = explain::Question { targets, ..Default::default() };
    let mut explained = if groups.is_empty() { Vec::new() } else { world.explain(&question)?.pods };
    // Another scheduler knows best why its own pods wait.
    explained.retain(|answer| answer.outcome != Outcome::Unsupported);

    let alert = |(workload, pods): (WorkloadName, Vec<Arc<Pod>>)| {
        let first = &pods[0];
        let answer = explained.iter().find(|own| own.namespace == first.meta.namespace && own.name == first.meta.name);
        let cause = match (answer, first.status.condition(POD_SCHEDULED)) {
            (Some(answer), _) => format!("{} {}", answer.name, answer.summary),
            (None, Some(condition)) => format!("Its scheduler says: {}", condition.message),
            (None, None) => format!("Its scheduler, {}, has not said why.", first.scheduler_name()),
        };
        let fix = match answer.and_then(|answer| answer.fixes.first()) {
            Some(fix) => fix.changes.join(", and "),
            None => format!("See `saihai explain {}`.", first.meta.key()),
        };
        // Nobody should be woken for a job that queues.
        let is_batch = matches!(&*first.spec.restart_policy, "Never" | "OnFailure");
        let severity = if is_batch { Severity::Warning } else { Severity::Critical };
        let summary = format!("{} Pending for long. {cause}", counted(pods.len(), "pod"));
        Alert { fix, severity, impact: pods.len() as f64, ..Rule::PodPending.about(&workload, summary) }
    };
    Ok(groups.into_iter().map(alert).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wait_counts_from_when_the_gate_went_and_not_for_a_placeholder() {
        let mut waits = Waits::default();
        let mut is_long = |spec, now: i64| {
            let pod = json!({"metadata": {"uid": "1", "creationTimestamp": Time(0)}, "spec": spec});
            let dump = Dump { objects: vec![serde_json::from_value::<Pod>(pod).unwrap().into()], ..Dump::default() };
            !waits.long_ones(&dump, Time(now), Time(now - 900)).is_empty()
        };
        assert!(is_long(json!({}), 1000) && !is_long(json!({"priority": -10}), 1000));
        assert!(!is_long(json!({"schedulingGates": [{"name": "queue"}]}), 2000));
        assert_eq!([3000, 3900, 3901].map(|now| is_long(json!({}), now)), [false, false, true]);
    }
}
