//! Rules on a workload's tolerations.

use saihai_engine::Gate;
use saihai_engine::join;
use saihai_engine::plugins::node_affinity::RequiredNodeAffinity;
use saihai_objects::{Effect, Node, Taint, Toleration, TolerationOperator};

use super::{Advice, AuditedWorkload, Survey};
use crate::World;

/// Kubernetes, clouds and autoscalers put these on nodes when something happens, so they are rarely there.
const PASSING_TAINTS: [&str; 8] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.alpha.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "node.cilium.io/",
    "node.cluster.x-k8s.io/",
];

/// Stock components tolerate these in order to be able to run anywhere, not to go there.
const CUSTOMARY_TAINTS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "CriticalAddonsOnly",
    "components.gke.io/",
];

/// Whether somebody chose the taint to set nodes apart.
pub(super) fn is_deliberate(key: &str) -> bool {
    !PASSING_TAINTS.iter().chain(&CUSTOMARY_TAINTS).any(|prefix| key.starts_with(prefix))
}

fn is_daemon(subject: &AuditedWorkload) -> bool {
    subject.name.kind == "DaemonSet"
}

fn specific(subject: &AuditedWorkload) -> impl Iterator<Item = &Toleration> {
    subject
        .sample
        .spec
        .tolerations
        .iter()
        .filter(|toleration| !toleration.key.is_empty() && is_deliberate(&toleration.key))
}

fn all_taints(survey: &Survey) -> impl Iterator<Item = &Taint> {
    survey.taints.keys().flatten()
}

pub(super) fn too_broad(_: &mut World, _: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let is_broad = |t: &&Toleration| {
        t.key.is_empty() && t.operator == TolerationOperator::Exists && t.effect != Effect::PreferNoSchedule
    };
    let broad = subject.sample.spec.tolerations.iter().find(is_broad).filter(|_| !is_daemon(subject))?;
    let which = if broad.effect == Effect::Any {
        "every taint".into()
    } else {
        format!("every {} taint", broad.effect.as_str())
    };
    let message = format!("tolerates {which}, so it can be on nodes that are reserved, cordoned or failing");
    Some(Advice::new(message, "give the toleration the key of the taint that it is for"))
}

pub(super) fn unused(_: &mut World, survey: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    // Admission adds one for each extended resource that a pod requests.
    let requests = subject.sample.spec.requests();
    let is_unused = |t: &&Toleration| all_taints(survey).all(|taint| taint.key != t.key) && requests.get(&t.key) == 0;
    let keys: Vec<_> = specific(subject).filter(is_unused).map(|toleration| &toleration.key).collect();
    let advice = Advice::new(
        format!("tolerates {}, which no node has", join(&keys)),
        "remove the toleration, unless such nodes come and go",
    );
    (!keys.is_empty() && !is_daemon(subject) && !survey.taints.is_empty()).then_some(advice)
}

pub(super) fn ineffective(world: &mut World, survey: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let (tolerations, gate) = (&subject.sample.spec.tolerations, Gate::TaintTolerationComparisonOperators);
    specific(subject).find_map(|toleration| {
        if toleration.compares_numbers() && !world.cluster().features().has(gate) {
            return Some(Advice::new(
                format!("its toleration for {} compares numbers, which needs the gate {}", toleration.key, gate.name()),
                "use the operator Equal or Exists; or if the scheduler has the gate on, say so with --feature-gates",
            ));
        }
        let namesakes = || all_taints(survey).filter(|taint| taint.key == toleration.key);
        if namesakes().any(|taint| taint.is_tolerated_by(tolerations)) {
            // It matches, but the nodes that it opens may all have another taint too.
            let opened = survey.taints.keys().filter(|taints| taints.iter().any(|taint| toleration.tolerates(taint)));
            let bars = |taint: &&Taint| {
                taint.effect.is_hard() && is_deliberate(&taint.key) && !taint.is_tolerated_by(tolerations)
            };
            let others: Option<Vec<&Taint>> = opened.map(|taints| taints.iter().find(bars)).collect();
            let other = *others?.first()?;
            let message = format!(
                "tolerates {}, but every node with that taint also has {other} or another that it does not",
                toleration.key
            );
            return Some(Advice::new(message, format!("tolerate {other} too, or remove the toleration")));
        }
        let taint = namesakes().find(|taint| taint.value == toleration.value).or(namesakes().next())?;
        let with_any_effect = Toleration { effect: Effect::Any, ..toleration.clone() };
        let part = match toleration.operator {
            _ if with_any_effect.tolerates(taint) => "another effect than",
            TolerationOperator::Gt | TolerationOperator::Lt => "a bound that is no plain integer, or leaves out",
            _ => "another value than",
        };
        Some(Advice::new(
            format!("its toleration for {} has {part} the nodes' taint {taint}", toleration.key),
            format!("tolerate {taint}"),
        ))
    })
}

pub(super) fn without_affinity(world: &mut World, survey: &Survey, subject: &AuditedWorkload) -> Option<Advice> {
    let spec = &subject.sample.spec;
    let (wanted, requests) = (RequiredNodeAffinity::of_pod(spec), spec.requests());
    let is_steered_by_pods = !spec.affinity.pod_affinity.required.is_empty() || !spec.resource_claims.is_empty();
    if is_daemon(subject) || is_steered_by_pods || !spec.affinity.node_affinity.preferred.is_empty() {
        return None;
    }
    let can_run_on = |node: &Node| {
        wanted.as_ref().is_none_or(|wanted| wanted.matches(node))
            && requests.scalars().all(|(name, _)| node.allocatable.get(name) > 0)
    };
    let open = survey.taints.iter().filter(|(taints, nodes)| {
        taints.iter().all(|taint| !taint.effect.is_hard() || taint.is_tolerated_by(&spec.tolerations))
            && nodes.iter().any(|&node| can_run_on(&world.cluster().node(node).node))
    });
    let is_chosen =
        |taint: &&Taint| taint.effect.is_hard() && specific(subject).any(|toleration| toleration.tolerates(taint));
    let dedications: Vec<Option<&Taint>> = open.map(|(taints, _)| taints.iter().find(is_chosen)).collect();
    let taint = dedications.iter().flatten().next().filter(|_| dedications.contains(&None))?;
    let message = format!("tolerates {taint}, but nothing steers it to those nodes, so it runs on others too");
    Some(Advice::new(message, "add a nodeSelector or node affinity for that pool"))
}
