//! What a user with few rights is not shown, in a few warnings.

use saihai_manifests::{KindInfo, Warning};
use saihai_objects::Kind;

/// A resource that can't be listed across the cluster.
pub struct Refusal {
    pub info: KindInfo,
    pub resource: String,
    /// Whether it could be listed in the user's own namespace.
    pub is_partly_read: bool,
}

/// Nodes and pods decide every answer, so each gets a warning of its own. All other kinds share one.
pub fn warnings(refusals: &[Refusal], namespace: &str) -> Vec<Warning> {
    let is_decisive = |refusal: &&Refusal| matches!(refusal.info.kind, Some(Kind::Node | Kind::Pod));
    let (decisive, others): (Vec<&Refusal>, Vec<&Refusal>) = refusals.iter().partition(is_decisive);
    let mut warnings: Vec<Warning> = decisive.into_iter().map(|refusal| of_nodes_or_pods(refusal, namespace)).collect();

    let (for_sizing, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|own| own.info.is_only_for_sizing());
    let unread = for_sizing.iter().filter(|refusal| !refusal.is_partly_read);
    let resources = Vec::from_iter(unread.map(|refusal| refusal.resource.as_str())).join(", ");
    warnings.extend((!resources.is_empty()).then_some(Warning::ForbiddenForSizing { resources }));

    // What is known of one namespace is enough for its pods, and the warning about pods covers the rest.
    let has_one_namespace = refusals.iter().any(|refusal| refusal.info.kind == Some(Kind::Pod));
    let mut resources = Vec::new();
    let mut effects = Vec::new();
    for refusal in others.into_iter().filter(|refusal| !(refusal.is_partly_read && has_one_namespace)) {
        resources.push(match refusal.is_partly_read {
            true => format!("{} outside {namespace}", refusal.resource),
            false => refusal.resource.clone(),
        });
        let effect = effect_of_missing(&refusal.info);
        if !effects.contains(&effect) {
            effects.push(effect);
        }
    }
    if !resources.is_empty() {
        warnings.push(Warning::Forbidden { kind: None, resource: resources.join(", "), effect: effects.join("; ") });
    }
    warnings
}

fn of_nodes_or_pods(refusal: &Refusal, namespace: &str) -> Warning {
    let kind = refusal.info.kind;
    if refusal.is_partly_read {
        let effect = format!("only {namespace} is read, and the room that other namespaces take is unknown");
        return Warning::Forbidden { kind, resource: "pods across the cluster".into(), effect };
    }
    Warning::Forbidden { kind, resource: refusal.resource.clone(), effect: effect_of_missing(&refusal.info).into() }
}

/// What an answer lacks without objects of a kind.
fn effect_of_missing(info: &KindInfo) -> &'static str {
    if let Some(Kind::Custom(kind)) = info.kind {
        return kind.effect_of_missing;
    }
    match info.name {
        "Node" => "it is unknown where a pod would fit",
        "Pod" => "every node is taken to be empty",
        "Namespace" => "namespace selectors in pod affinity may be misjudged",
        "Service" | "ReplicationController" | "ReplicaSet" => "default spreading is left out of the scores",
        "Deployment" | "StatefulSet" | "DaemonSet" | "Job" | "CronJob" | "Rollout" | "DeploymentConfig" => {
            "such workloads can't be scaled, and audit knows them by their pods alone"
        }
        "PodGroup" => "pods in groups are reported as waiting for them",
        "ResourceQuota" => "no quota refuses a pod",
        "HorizontalPodAutoscaler" => "a workload may have more or fewer replicas than it asks for",
        "PodDisruptionBudget" => "drains and preemption ignore budgets",
        "PriorityClass" | "RuntimeClass" | "LimitRange" => {
            "pods from manifests and templates lack what admission would give them"
        }
        "DeviceClass" | "DeviceTaintRule" | "ResourceSlice" | "ResourceClaim" | "ResourceClaimTemplate" => {
            "pods with device claims are misjudged"
        }
        _ => "pods with volumes may be misjudged",
    }
}
