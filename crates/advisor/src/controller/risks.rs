//! The alerts that come from questions to the model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use saihai_alerts::{Alert, Severity};
use saihai_analysis::drain::Fate;
use saihai_analysis::{Result, Target, WhatIf, World, audit, counted, explain};
use saihai_config::Config;
use saihai_manifests::{Dump, WorkloadName};
use saihai_objects::{Key, Node, POD_SCHEDULED, Pod, Text, Time, ZONE_LABEL};

use super::alerting::{Found, Rule};

/// The others have their scheduler's message, and no fix.
const MAX_EXPLAINED: usize = 50;
/// Each is one simulation of the whole cluster.
const MAX_ZONES: usize = 12;
const STUCK_ROLLOUT_RULE: &str = "rollout-deadlock";

pub struct Questions<'a> {
    pub dump: &'a Dump,
    pub config: &'a Config,
    /// A pod that was made before this has been Pending for long.
    pub long_ago: Time,
}

/// One alert for each workload, from the first of its pods, with all of them as its impact.
fn by_workload(of_pods: impl Iterator<Item = Alert>) -> Vec<Alert> {
    let mut alerts = BTreeMap::new();
    for alert in of_pods {
        alerts.entry(alert.subject.clone()).or_insert(Alert { impact: 0.0, ..alert }).impact += 1.0;
    }
    alerts.into_values().collect()
}

impl Questions<'_> {
    pub fn ask(&self) -> Result<Found> {
        let mut world = self.world(&WhatIf::default())?;
        let pending = self.pending(&mut world)?;
        let (stuck, others) =
            findings(&mut world)?.into_iter().partition(|alert| alert.rule == Rule::RolloutWouldStick.name());
        let refused = world.simulate(None).refused.into_iter().filter_map(|pod| {
            let maker = world.workloads.iter().filter(|own| own.meta.namespace == pod.namespace && !own.is_revision());
            let maker =
                maker.filter(|own| pod.name.starts_with(&*own.meta.name)).max_by_key(|own| own.meta.name.len())?;
            Some(Rule::PodRefused.about(&maker.name(), format!("Its pods can't be made: {}", pod.message)))
        });
        Ok(Found::from([
            (Rule::PodRefused, by_workload(refused)),
            (Rule::PodPending, pending),
            (Rule::RolloutWouldStick, stuck),
            (Rule::AuditFinding, others),
            (Rule::DrainWouldStick, self.stuck_drains()?),
            (Rule::ZoneLossWouldNotFit, self.zone_losses()?),
        ]))
    }

    fn world(&self, what_if: &WhatIf) -> Result<World> {
        World::new(self.dump.clone(), self.config, what_if, 0)
    }

    fn pending(&self, world: &mut World) -> Result<Vec<Alert>> {
        // A gated pod waits on purpose, as in a queue of jobs.
        let has_waited = |pod: &&Arc<Pod>| {
            let is_old =
                !pod.meta.uid.is_empty() && pod.meta.creation_timestamp.is_some_and(|made| made < self.long_ago);
            is_old && pod.spec.scheduling_gates.is_empty()
        };
        let mut groups = BTreeMap::<WorkloadName, Vec<Arc<Pod>>>::new();
        world
            .pending
            .iter()
            .filter(has_waited)
            .for_each(|pod| groups.entry(WorkloadName::of(pod)).or_default().push(pod.clone()));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, pods)| std::cmp::Reverse(pods.len()));

        let target = |(_, pods): &(_, Vec<Arc<Pod>>)| {
            let Key { namespace, name } = pods[0].meta.key();
            Target { namespace: Some(namespace), kind: None, name }
        };
        let question = explain::Question {
            targets: groups.iter().take(MAX_EXPLAINED).map(target).collect(),
            ..Default::default()
        };
        let explained = if groups.is_empty() { Vec::new() } else { world.explain(&question)?.pods };
        let alert = |(workload, pods): (WorkloadName, Vec<Arc<Pod>>)| {
            let first = &pods[0];
            let answer =
                explained.iter().find(|own| own.namespace == first.meta.namespace && own.name == first.meta.name);
            let of_scheduler =
                || first.status.condition(POD_SCHEDULED).map(|own| own.message.to_string()).unwrap_or_default();
            let cause = answer.map_or_else(of_scheduler, |answer| format!("{} {}", answer.name, answer.summary));
            let fix = answer.and_then(|answer| answer.fixes.first()).map_or_else(
                || format!("See `saihai explain {}`.", first.meta.key()),
                |fix| fix.changes.join(", and "),
            );
            let summary = format!("{} Pending for long. {cause}", counted(pods.len(), "pod"));
            Alert { fix, impact: pods.len() as f64, ..Rule::PodPending.about(&workload, summary) }
        };
        Ok(groups.into_iter().map(alert).collect())
    }

    fn stuck_drains(&self) -> Result<Vec<Alert>> {
        let mut world = self.world(&WhatIf::default())?;
        if world.cluster().node_count() == 0 {
            return Ok(Vec::new());
        }
        let owners = BTreeMap::from_iter(self.dump.all::<Pod>().map(|pod| (pod.meta.key(), WorkloadName::of(pod))));
        let pods = world.drain_each("node")?.drains.into_iter().flat_map(|drain| drain.pods);
        Ok(by_workload(pods.filter(|pod| pod.outcome == Fate::Blocked).filter_map(|pod| {
            let summary =
                format!("A drain of {} would stop at {}: {}", pod.from, pod.name, pod.message.unwrap_or_default());
            let alert = Rule::DrainWouldStick.about(owners.get(&Key::new(pod.namespace, pod.name))?, summary);
            Some(Alert { fix: format!("`saihai drain {}` has the details.", pod.from), ..alert })
        })))
    }

    fn zone_losses(&self) -> Result<Vec<Alert>> {
        let zones = BTreeSet::from_iter(self.dump.all::<Node>().filter_map(|node| node.meta.labels.get(ZONE_LABEL)));
        if !(2..=MAX_ZONES).contains(&zones.len()) {
            return Ok(Vec::new());
        }
        let short_of_room = |what_if: &WhatIf| -> Result<usize> {
            let left = self.world(what_if)?.simulate(None).pods.into_iter().filter(|pod| pod.node.is_none());
            Ok(left.filter(|pod| pod.message.as_deref().is_some_and(is_for_lack_of_room)).count())
        };
        let (already, mut alerts) = (short_of_room(&WhatIf::default())?, Vec::new());
        for zone in zones {
            let Ok(nodes) = format!("{ZONE_LABEL}={zone}").parse() else { continue };
            let lost =
                short_of_room(&WhatIf { remove_nodes: vec![nodes], ..WhatIf::default() })?.saturating_sub(already);
            let summary = format!("Without it, {} would find no room on the other nodes.", counted(lost, "pod"));
            let fix =
                format!("Add nodes elsewhere; `saihai simulate --remove-nodes {ZONE_LABEL}={zone}` names the pods.");
            let alert = Rule::ZoneLossWouldNotFit.alert(&Text::default(), format!("Zone {zone}"), summary);
            alerts.extend((lost > 0).then_some(Alert { fix, impact: lost as f64, ..alert }));
        }
        Ok(alerts)
    }
}

/// A pod whose disk is in the lost zone is stuck however much room there is.
fn is_for_lack_of_room(message: &str) -> bool {
    (message.contains("Insufficient") || message.contains("Too many pods")) && !message.contains("PersistentVolume")
}

fn findings(world: &mut World) -> Result<Vec<Alert>> {
    let alert = |audit::Finding { rule, severity, kind, namespace, name, message, fix }| {
        let object = format!("{kind} {}", Key::new(namespace.clone(), name));
        if rule == STUCK_ROLLOUT_RULE {
            return Alert { fix, ..Rule::RolloutWouldStick.alert(&namespace, object, message) };
        }
        let severity = if severity == audit::Severity::Info { Severity::Info } else { Severity::Warning };
        Alert { fix, severity, ..Rule::AuditFinding.alert(&namespace, format!("{object} ({rule})"), message) }
    };
    Ok(world.audit(None, &[])?.findings.into_iter().map(alert).collect())
}
