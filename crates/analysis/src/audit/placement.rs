//! Rules on where a workload's pods are, and can be.

use std::collections::BTreeSet;
use std::sync::Arc;

use saihai_engine::Cause;
use saihai_engine::plugins::node_affinity::RequiredNodeAffinity;
use saihai_engine::plugins::pod_topology_spread::selector_of;
use saihai_manifests::Strategy;
use saihai_objects::{Effect, Node, Pod, Text, WhenUnsatisfiable};

use super::pools::has_accelerator;
use super::tolerations::is_deliberate;
use super::{Advice, AuditedWorkload, Survey};
use crate::control_plane::resolve;
use crate::explain::why_pending;
use crate::usage::is_accelerator;
use crate::{Outcome, World, counted, lift_off_node};

fn node_of<'a>(world: &'a World, pod: &Pod) -> Option<&'a Node> {
    Some(&world.cluster().node_named(&pod.node_name)?.node)
}

/// How many values a label has on the nodes that the pod's selector and tolerations leave it: none, one, or two for more.
fn open_values(world: &mut World, pod: &Pod, value: impl Fn(&Node) -> Option<&Text>) -> usize {
    let cluster = &mut world.scheduler.cluster;
    let selected = RequiredNodeAffinity::of_pod(&pod.spec).unwrap_or_default().nodes(cluster);
    let is_tolerated = |node: &&Node| {
        node.taints.iter().all(|taint| !taint.effect.is_hard() || taint.is_tolerated_by(&pod.spec.tolerations))
    };
    let mut values = selected.iter().map(|id| &*cluster.node(id).node).filter(is_tolerated).filter_map(value);
    values.next().map_or(0, |first| 1 + usize::from(values.any(|other| other != first)))
}

pub(super) fn selects_no_node(world: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    // A DaemonSet for a kind of node that the cluster lacks is usual, and so is a workload that is scaled to zero.
    let is_idle = subject
        .workload
        .map(|place| &world.workloads[place])
        .is_some_and(|own| own.replicas == 0 && own.kind.name() != "CronJob");
    if subject.name.kind == "DaemonSet" || is_idle || world.cluster().node_count() == 0 {
        return None;
    }
    let spec = &subject.sample.spec;
    RequiredNodeAffinity::of_pod(spec).filter(|wanted| wanted.nodes(&mut world.scheduler.cluster).is_empty())?;
    let is_unknown = |(key, value): &(&Text, &Text)| {
        world.cluster().nodes().all(|(_, info)| info.node.meta.labels.get(key) != Some(value))
    };
    let message = match spec.node_selector.iter().find(is_unknown) {
        Some((key, value)) => format!("selects {key}={value}, which no node has"),
        None => "no node matches its node selector and required affinity".into(),
    };
    Some(Advice::new(message, "correct the labels; or, if an autoscaler makes such nodes on demand, ignore this"))
}

pub(super) fn squatter(world: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let uses_one = |pod: &Pod| {
        !pod.spec.resource_claims.is_empty() || pod.spec.requests().scalars().any(|(name, _)| is_accelerator(name))
    };
    let squatters: Vec<&Arc<Pod>> = subject
        .running
        .iter()
        .filter(|pod| node_of(world, pod).is_some_and(has_accelerator) && !uses_one(pod))
        .collect();
    let first = squatters.first().filter(|_| subject.name.kind != "DaemonSet")?;
    // Where every node has an accelerator, there is nowhere else to be.
    world.cluster().nodes().find(|(_, info)| !has_accelerator(&info.node))?;
    let message = format!(
        "has {} on accelerator nodes such as {}, but requests no accelerator",
        counted(squatters.len(), "pod"),
        first.node_name
    );
    Some(Advice::new(message, "taint those nodes, remove any toleration for them, and restart the pods"))
}

pub(super) fn misplaced(world: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let mut found = Vec::new();
    for pod in &subject.running {
        let (Some(id), Some(node)) = (world.cluster().node_id(&pod.node_name), node_of(world, pod)) else { continue };
        let affinity = &pod.spec.affinity;
        let is_suspect = !affinity.pod_affinity.required.is_empty()
            || !affinity.pod_anti_affinity.required.is_empty()
            || RequiredNodeAffinity::of_pod(&pod.spec).is_some_and(|wanted| !wanted.matches(node))
            || node
                .taints
                .iter()
                .any(|taint| taint.effect != Effect::PreferNoSchedule && !taint.is_tolerated_by(&pod.spec.tolerations));
        if !is_suspect {
            continue;
        }
        let failures = world.trial(|world| {
            lift_off_node(&mut world.scheduler.cluster, pod);
            world.scheduler.judge_node(&Arc::new(pod.on_node("")), id)
        });
        // Room, cordons and skew come and go. These stay wrong until the pod is restarted.
        let is_lasting = |cause: &Cause| match cause {
            Cause::Taints(taints) => taints.iter().any(|taint| is_deliberate(&taint.key)),
            Cause::Labels { .. } | Cause::NoCompanion { .. } | Cause::Repelled { by_pod: false, .. } => true,
            _ => false,
        };
        found.extend(failures.into_iter().map(|failure| failure.cause).find(is_lasting).map(|cause| (pod, cause)));
    }
    let (pod, cause) = found.first()?;
    let why = if matches!(cause, Cause::Taints(_)) { cause.gist() } else { cause.to_string() };
    let message = format!(
        "has {} where its own rules would not put it today: {} on {} ({why})",
        counted(found.len(), "pod"),
        pod.meta.name,
        pod.node_name
    );
    Some(Advice::new(
        message,
        "restart the pods if the rules are right, or else mend the rules before they next restart",
    ))
}

pub(super) fn ineffective_spread(world: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let pod = &subject.sample;
    pod.spec.topology_spread_constraints.iter().find_map(|constraint| {
        let key = &constraint.topology_key;
        let is_hard = constraint.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule;
        let mend_selector = "make its labelSelector match the pod template's labels".to_owned();
        let (why, fix) = match selector_of(constraint, pod, world.cluster().features()) {
            None => ("it has no labelSelector, and so counts no pod".into(), mend_selector),
            Some(selector) if selector.is_empty() => {
                ("its labelSelector is empty, and so counts no pod".into(), mend_selector)
            }
            Some(selector) if !selector.matches(&pod.meta.labels) => {
                (format!("its selector {selector} does not match its own pods"), mend_selector)
            }
            _ if world.cluster().node_count() == 0 => return None,
            _ => match open_values(world, pod, |node| node.meta.labels.get(key)) {
                0 if is_hard => (
                    "no node open to it has that label, so its pods can't be placed".into(),
                    "use a label that the nodes have".into(),
                ),
                0 => ("no node open to it has that label".into(), "use a label that the nodes have".into()),
                1 if world.cluster().node_count() > 1 => (
                    "all nodes open to it have the same value".into(),
                    "add nodes in another domain, or remove the constraint".into(),
                ),
                _ => return None,
            },
        };
        Some(Advice::new(format!("its spread over {key} does nothing useful: {why}"), fix))
    })
}

pub(super) fn in_one_zone(world: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let is_served =
        matches!(&*subject.name.kind, "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController");
    let wants_company = !subject.sample.spec.affinity.pod_affinity.required.is_empty();
    let zones: BTreeSet<Option<&Text>> = subject.running.iter().map(|pod| node_of(world, pod)?.zone()).collect();
    let zone =
        (*zones.first()?).filter(|_| is_served && !wants_company && subject.running.len() > 1 && zones.len() == 1)?;
    let message = format!("all {} replicas are in {zone}, though other zones are open to them", subject.running.len());
    let fix = "add a topologySpreadConstraint on topology.kubernetes.io/zone, and restart the pods";
    (open_values(world, &subject.sample, Node::zone) > 1).then(|| Advice::new(message, fix))
}

pub(super) fn rollout_deadlock(world: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let workload = &world.workloads[subject.workload?];
    let Strategy::Rolling(rollout) = &workload.strategy else { return None };
    workload.kind.revisions().filter(|_| workload.replicas > 0 && subject.running.len() >= workload.replicas)?;
    // With no surge and nothing unavailable, the controller allows one unavailable after all.
    if resolve(&rollout.max_unavailable, workload.replicas, false) > 0
        || resolve(&rollout.max_surge, workload.replicas, true) == 0
    {
        return None;
    }
    let blueprint = workload.under_revision(&workload.blueprint, "next");
    let why = world.trial(|world| {
        let refused = world.fill(&blueprint, &subject.name.name, 1).1?;
        let is_stuck =
            refused.outcome == Outcome::Unschedulable && !matches!(refused.remedy, saihai_engine::Remedy::Preempt(_));
        is_stuck.then(|| why_pending(&world.causes(&refused.pod), world.cluster().node_count()))
    })?;
    let message = format!("a rollout would hang: no old pod may stop before a new one runs, and for that {why}");
    Some(Advice::new(message, "set maxUnavailable to 1, or make room for one more pod"))
}
