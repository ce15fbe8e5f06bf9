//! The controllers that make pods.

use saihai_objects::{
    DISRUPTION_TARGET, Effect, Meta, Node, OwnerReference, Pod, PodSpec, Selector, Text, UNSCHEDULABLE_TAINT,
};
use serde::Deserialize;
use serde_json::Value;

use crate::admission::{NOT_READY, UNREACHABLE, add_toleration, tolerating};
use crate::template_hash::template_hash;
use crate::validate::Field;
use crate::workload_kind::DEPLOYMENT_CONFIG_LABEL;
use crate::{Blueprint, Strategy, WorkloadKind, WorkloadName};

#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub meta: Meta,
    /// How many pods it wants now. A DaemonSet ignores it.
    pub replicas: usize,
    /// How many it wanted before a manifest, an autoscaler or a what-if changed that.
    pub earlier_replicas: usize,
    /// Whether it is a manifest, or has been rescaled. Otherwise the cluster has had its chance to act on it.
    pub is_changed: bool,
    /// Whether the cluster has it, with or without a manifest laid over it.
    pub exists: bool,
    pub selector: Option<Selector>,
    pub blueprint: Blueprint,
    /// Equal for equal pod templates.
    pub template_hash: u64,
    /// That of the stored object, if a manifest has given it another template.
    pub replaced_blueprint: Option<Box<Blueprint>>,
    /// The Deployment whose template a Rollout takes.
    pub template_lender: Option<Text>,
    pub strategy: Strategy,
    /// A paused Deployment, or a suspended Job or CronJob.
    pub is_paused: bool,
    /// A label with the value that pods of the stored template have, while some stored pods may have another.
    pub revision_label: Option<(&'static str, Text)>,
    pub ordinals: Ordinals,
    pub job_policy: JobPolicy,
    /// The message of its stored ReplicaFailure condition.
    pub replica_failure: Option<Text>,
    /// Whether its stored status says that its rollout makes no progress.
    pub is_stalled: bool,
    /// How many objects came before it in the input.
    pub position: usize,
}

/// How a StatefulSet goes through its pods.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ordinals {
    pub first: usize,
    /// How many of the first pods keep the old template.
    pub partition: usize,
    pub is_parallel: bool,
}

/// How a Job runs its pods.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobPolicy {
    /// How many pods it can lose to evictions or preemptions. `None` for any number.
    pub losses_survived: Option<usize>,
    pub parallelism: usize,
    /// Whether a pod is replaced only once it has stopped, and not as soon as it is deleted.
    pub awaits_failure: bool,
}

impl JobPolicy {
    fn of(spec: &Value, status: &Value) -> Self {
        let is_about_disruption = |rule: &&Value| {
            let conditions = rule["onPodConditions"].as_array().into_iter().flatten();
            let codes = &rule["onExitCodes"];
            let is_listed = |code: u8| codes["values"].as_array().is_some_and(|values| values.contains(&code.into()));
            // A container that is stopped exits with one of these, for SIGKILL and SIGTERM.
            let is_by_exit_code =
                codes.is_object() && [137, 143].into_iter().any(|code| is_listed(code) == (codes["operator"] == "In"));
            is_by_exit_code || conditions.into_iter().any(|condition| condition["type"] == DISRUPTION_TARGET)
        };
        let rule = spec["podFailurePolicy"]["rules"].as_array().into_iter().flatten().find(is_about_disruption);
        let retries = match count(&spec["backoffLimitPerIndex"]) {
            Some(for_each_index) => for_each_index,
            None => count(&spec["backoffLimit"]).unwrap_or(6).saturating_sub(count(&status["failed"]).unwrap_or(0)),
        };
        let losses_survived = match rule.and_then(|rule| rule["action"].as_str()) {
            Some("Ignore") => None,
            Some("FailJob" | "FailIndex") => Some(0),
            _ => Some(retries),
        };
        let parallelism =
            count(&spec["parallelism"]).unwrap_or(1).min(count(&spec["completions"]).unwrap_or(usize::MAX));
        let awaits_failure = spec["podReplacementPolicy"] == "Failed" || spec["podFailurePolicy"].is_object();
        Self { losses_survived, parallelism, awaits_failure }
    }
}

/// `None` if the status does not say that a rollout is under way.
fn revision_label(kind: WorkloadKind, object: &Value) -> Option<(&'static str, Text)> {
    let status = &object["status"];
    match kind {
        WorkloadKind::StatefulSet => Some(("controller-revision-hash", status["updateRevision"].as_str()?.into())),
        WorkloadKind::DaemonSet
            if count(&status["updatedNumberScheduled"]) < count(&status["currentNumberScheduled"]) =>
        {
            let generation = object["metadata"]["annotations"]["deprecated.daemonset.template.generation"].as_str()?;
            Some(("pod-template-generation", generation.into()))
        }
        _ => None,
    }
}

impl Workload {
    pub(crate) fn new(kind: WorkloadKind, object: &Value, meta: Meta, blueprint: Blueprint, position: usize) -> Self {
        let spec = &object["spec"];
        let selector = match kind {
            WorkloadKind::ReplicationController | WorkloadKind::DeploymentConfig => {
                Deserialize::deserialize(&spec["selector"]).ok().map(|l| Selector::from(&l))
            }
            _ => Selector::deserialize(&spec["selector"]).ok(),
        };
        let replicas = if meta.is_terminating() { 0 } else { wanted(kind, object, &meta) };
        let condition = |name: &str, status: &str| {
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == name && condition["status"] == status)
        };
        let failure = condition("ReplicaFailure", "True");
        let job_spec = if kind == WorkloadKind::CronJob { &spec["jobTemplate"]["spec"] } else { spec };
        Self {
            replicas,
            earlier_replicas: replicas,
            is_changed: meta.uid.is_empty(),
            exists: !meta.uid.is_empty(),
            template_hash: template_hash(Field::root(object).at(kind.template_path()).value),
            replaced_blueprint: None,
            template_lender: spec["workloadRef"]["name"].as_str().map(Text::from),
            strategy: Strategy::of(kind, spec),
            is_paused: spec["paused"] == true || spec["suspend"] == true,
            revision_label: revision_label(kind, object),
            ordinals: Ordinals {
                first: count(&spec["ordinals"]["start"]).unwrap_or(0),
                partition: count(&spec["updateStrategy"]["rollingUpdate"]["partition"]).unwrap_or(0),
                is_parallel: spec["podManagementPolicy"] == "Parallel",
            },
            job_policy: JobPolicy::of(job_spec, &object["status"]),
            replica_failure: failure.map(|failure| failure["message"].as_str().unwrap_or("ReplicaFailure").into()),
            is_stalled: condition("Progressing", "False").is_some(),
            selector: selector.filter(|selector| !selector.is_empty()),
            kind,
            meta,
            blueprint,
            position,
        }
    }

    /// Makes it the successor of the stored object that its manifest was laid over.
    pub(crate) fn succeed(&mut self, stored: Self) {
        self.exists = true;
        self.earlier_replicas = stored.replicas;
        if self.template_hash != stored.template_hash {
            self.replaced_blueprint = Some(Box::new(stored.blueprint));
        }
    }

    /// Whether the input gives it other pods than the cluster has for it.
    pub fn alters_pods(&self) -> bool {
        !self.exists || self.replaced_blueprint.is_some() || self.replicas != self.earlier_replicas
    }

    pub fn rescale(&mut self, replicas: usize) {
        self.is_changed |= replicas != self.replicas;
        self.replicas = replicas;
    }

    /// The Deployment or the like whose business this set is.
    pub fn parent(&self) -> Option<WorkloadName> {
        let owner = self.meta.controller()?;
        WorkloadKind::from_name(&owner.kind)?.revisions()?;
        Some(WorkloadName {
            namespace: self.meta.namespace.clone(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
        })
    }

    pub fn lender(&self) -> Option<WorkloadName> {
        Some(WorkloadName {
            kind: WorkloadKind::Deployment.name().into(),
            name: self.template_lender.clone()?,
            ..self.name()
        })
    }

    pub fn is_revision(&self) -> bool {
        self.parent().is_some()
    }

    /// What the pods of one of its sets are made from. `revision` ends the set's name.
    pub fn under_revision(&self, template: &Blueprint, revision: &str) -> Blueprint {
        let Some(revisions) = self.kind.revisions() else { return template.clone() };
        let name: Text = format!("{}-{revision}", self.meta.name).into();
        let is_config = self.kind == WorkloadKind::DeploymentConfig;
        let mut blueprint = template.relabelled(revisions.label, if is_config { &name } else { revision });
        if is_config {
            blueprint.pod.meta.labels.insert(DEPLOYMENT_CONFIG_LABEL, self.meta.name.clone());
        }
        let (api_version, kind) = (if is_config { "v1" } else { "apps/v1" }.into(), revisions.set_kind.name().into());
        blueprint.pod.meta.owner_references =
            [OwnerReference { api_version, kind, name, controller: true, ..OwnerReference::default() }].into();
        blueprint
    }

    pub fn name(&self) -> WorkloadName {
        WorkloadName {
            namespace: self.meta.namespace.clone(),
            kind: self.kind.name().into(),
            name: self.meta.name.clone(),
        }
    }

    /// Whether, as a DaemonSet, it wants a pod on `node`.
    pub fn runs_on(&self, node: &Node) -> bool {
        self.suits(node, Effect::is_hard)
    }

    /// Whether, as a DaemonSet, it leaves a pod that is on `node` already.
    pub fn stays_on(&self, node: &Node) -> bool {
        self.suits(node, |effect| effect == Effect::NoExecute)
    }

    fn suits(&self, node: &Node, counts: fn(Effect) -> bool) -> bool {
        let Pod { spec, node_name, .. } = &self.blueprint.pod;
        (node_name.is_empty() || *node_name == node.meta.name)
            && node.meta.labels.includes(&self.blueprint.own_node_selector)
            && spec.affinity.node_affinity.required.as_ref().is_none_or(|required| required.matches(node))
            && node.taints.iter().all(|taint| !counts(taint.effect) || taint.is_tolerated_by(&spec.tolerations))
    }
}

fn count(value: &Value) -> Option<usize> {
    usize::try_from(value.as_u64()?.min(i32::MAX as u64)).ok()
}

fn wanted(kind: WorkloadKind, object: &Value, meta: &Meta) -> usize {
    let of_job = |spec: &Value, status: &Value| {
        let is_end = |c: &Value| matches!(c["type"].as_str(), Some("Complete" | "Failed")) && c["status"] == "True";
        let succeeded = count(&status["succeeded"]).unwrap_or(0);
        let left = count(&spec["completions"])
            .map_or(if succeeded > 0 { 0 } else { usize::MAX }, |all| all.saturating_sub(succeeded));
        let has_stopped =
            spec["suspend"] == true || status["conditions"].as_array().is_some_and(|all| all.iter().any(is_end));
        if has_stopped { 0 } else { count(&spec["parallelism"]).unwrap_or(1).min(left) }
    };
    let spec = &object["spec"];
    match kind {
        WorkloadKind::Job => of_job(spec, &object["status"]),
        // A CronJob in a cluster has Jobs of its own. One in a manifest stands for a single run.
        WorkloadKind::CronJob if !meta.uid.is_empty() || spec["suspend"] == true => 0,
        WorkloadKind::CronJob => of_job(&spec["jobTemplate"]["spec"], &Value::Null),
        _ => count(&spec["replicas"]).unwrap_or(1),
    }
}

/// The tolerations that the DaemonSet controller adds.
pub(crate) fn add_daemon_tolerations(spec: &mut PodSpec, uses_host_network: bool) {
    [NOT_READY, UNREACHABLE].into_iter().for_each(|key| add_toleration(spec, tolerating(key, Effect::NoExecute)));
    let pressures = ["disk", "memory", "pid"].map(|what| format!("node.kubernetes.io/{what}-pressure"));
    let network = uses_host_network.then_some("node.kubernetes.io/network-unavailable");
    for key in pressures.iter().map(String::as_str).chain([UNSCHEDULABLE_TAINT]).chain(network) {
        add_toleration(spec, tolerating(key, Effect::NoSchedule));
    }
}
