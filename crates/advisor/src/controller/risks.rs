//! The alerts that come from questions to the model.

use std::collections::{BTreeMap, BTreeSet};

use saihai_alerts::{Alert, Severity};
use saihai_analysis::drain::Fate;
use saihai_analysis::{Result, WhatIf, World, audit, counted};
use saihai_config::Config;
use saihai_manifests::{Dump, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{Key, Node, Pod, Text, ZONE_LABEL};

use super::alerting::{Found, Rule, by_workload};
use super::pending;

/// Each is one simulation of the whole cluster.
const MAX_ZONES: usize = 12;
const STUCK_ROLLOUT_RULE: &str = "rollout-deadlock";

pub struct Questions<'a> {
    pub dump: &'a Dump,
    pub config: &'a Config,
    /// The UIDs of the pods that have waited long for a node.
    pub has_waited: &'a BTreeSet<Text>,
}

impl Questions<'_> {
    pub fn ask(&self) -> Result<Found> {
        let mut world = self.world(&WhatIf::default())?;
        let pending = pending::alerts(&mut world, self.has_waited)?;
        let (mut stuck, others): (Vec<_>, _) =
            findings(&mut world)?.into_iter().partition(|alert| alert.rule == Rule::RolloutWouldStick.name());
        let refused = by_workload(world.simulate(None).refused.into_iter().filter_map(|pod| {
            let maker = world.workloads.iter().filter(|own| own.meta.namespace == pod.namespace && !own.is_revision());
            let maker =
                maker.filter(|own| pod.name.starts_with(&*own.meta.name)).max_by_key(|own| own.meta.name.len())?;
            // People use a quota to make a Job's pods take turns.
            let summary = format!("Its pods can't be made: {}", pod.message);
            (maker.kind != WorkloadKind::Job).then(|| Rule::PodRefused.about(&maker.name(), summary))
        }));
        stuck.extend(self.rollouts_over_quota(&mut world));
        Ok(Found::from([
            (Rule::PodRefused, refused),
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

    /// The audit's rule tries a rollout on the nodes alone.
    fn rollouts_over_quota(&self, world: &mut World) -> Vec<Alert> {
        let has_quota =
            |own: &&Workload| self.dump.quotas.iter().any(|quota| quota.meta.namespace == own.meta.namespace);
        let deployments =
            self.dump.workloads.iter().filter(|own| own.kind == WorkloadKind::Deployment && own.replicas > 0);
        let mut resizing = world.resizing();
        let alert = |workload: &Workload| {
            let why = resizing.resize(&workload.name(), |_| {})?.err()?.to_string();
            let alert = Rule::RolloutWouldStick.about(&workload.name(), format!("Its next rollout would stick: {why}"));
            why.contains("quota").then(|| Alert { fix: "Raise the quota, or set maxSurge to 0.".into(), ..alert })
        };
        deployments.filter(has_quota).filter_map(alert).collect()
    }

    fn stuck_drains(&self) -> Result<Vec<Alert>> {
        let mut world = self.world(&WhatIf::default())?;
        if world.cluster().node_count() == 0 {
            return Ok(Vec::new());
        }
        let owners = BTreeMap::from_iter(self.dump.all::<Pod>().map(|pod| (pod.meta.key(), WorkloadName::of(pod))));
        let pods = world.drain_each("node", &[])?.drains.into_iter().flat_map(|drain| drain.pods);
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
