//! Looks for taints, tolerations and spreading that don't do what their authors meant.

mod budgets;
mod placement;
mod pools;
mod tolerations;

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_manifests::WorkloadName;
use saihai_objects::{Labels, Pod, PodDisruptionBudget, Text};
use serde::Serialize;

use crate::usage::{self, Usage};
use crate::{Error, Preamble, Result, SyntaxError, Warning, World};

/// On a workload, its pods, a namespace or a node: the rules to leave out for it, with commas between, or `*`.
const IGNORE: &str = "saihai.dev/audit-ignore";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
    Info,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }

    pub fn is_at_least(self, floor: Self) -> bool {
        self <= floor
    }
}

impl std::str::FromStr for Severity {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        [Self::Error, Self::Warning, Self::Info].into_iter().find(|own| own.name() == text).ok_or(SyntaxError::Severity)
    }
}

#[derive(Clone, Copy)]
enum Check {
    Workload(fn(&mut World, &Survey, &AuditedWorkload) -> Option<Advice>),
    Nodes(fn(&mut World) -> Vec<NodeFinding>),
    Budget(fn(&mut World, &PodDisruptionBudget) -> Option<Advice>),
}

/// What a rule found, and what to do about it.
struct Advice {
    message: String,
    fix: String,
}

impl Advice {
    fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), fix: fix.into() }
    }
}

struct NodeFinding {
    /// `Node` or `NodePool`.
    kind: &'static str,
    name: Text,
    advice: Advice,
}

const RULES: [(&str, Severity, Check); 14] = [
    ("toleration-too-broad", Severity::Warning, Check::Workload(tolerations::too_broad)),
    ("toleration-unused", Severity::Info, Check::Workload(tolerations::unused)),
    ("toleration-ineffective", Severity::Warning, Check::Workload(tolerations::ineffective)),
    ("toleration-without-affinity", Severity::Warning, Check::Workload(tolerations::without_affinity)),
    ("taint-inconsistent", Severity::Warning, Check::Nodes(pools::inconsistent_taints)),
    ("special-node-untainted", Severity::Warning, Check::Nodes(pools::untainted_accelerators)),
    ("special-node-squatter", Severity::Warning, Check::Workload(placement::squatter)),
    ("pod-misplaced", Severity::Warning, Check::Workload(placement::misplaced)),
    ("spread-ineffective", Severity::Warning, Check::Workload(placement::ineffective_spread)),
    ("replicas-in-one-zone", Severity::Warning, Check::Workload(placement::in_one_zone)),
    ("rollout-deadlock", Severity::Error, Check::Workload(placement::rollout_deadlock)),
    ("selector-matches-no-node", Severity::Warning, Check::Workload(placement::selects_no_node)),
    ("budget-allows-nothing", Severity::Warning, Check::Budget(budgets::allows_nothing)),
    ("pool-idle", Severity::Info, Check::Nodes(pools::idle)),
];

pub fn rule_names() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|(name, ..)| *name)
}

#[derive(Debug, Serialize)]
pub struct Audit {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub findings: Vec<Finding>,
    pub pools: BTreeMap<Text, Usage>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub severity: Severity,
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub message: String,
    pub fix: String,
}

/// A workload, with one pod that stands for its spec.
struct AuditedWorkload {
    name: WorkloadName,
    sample: Arc<Pod>,
    /// Those on a known node that are not terminating.
    running: Vec<Arc<Pod>>,
    /// Its place among the world's workloads, if the input has the object.
    workload: Option<usize>,
}

/// What many rules need to know of the nodes.
struct Survey {
    /// Each distinct set of taints, with the nodes that have it.
    taints: BTreeMap<Vec<saihai_objects::Taint>, Vec<saihai_engine::NodeId>>,
}

fn ignores(annotations: &Labels, rule: &str) -> bool {
    annotations
        .get(IGNORE)
        .is_some_and(|rules| rules.split(',').any(|named| named.trim() == rule || named.trim() == "*"))
}

impl World {
    pub fn audit(&mut self, namespace: Option<&str>, disabled: &[String]) -> Result<Audit> {
        if let Some(unknown) = disabled.iter().find(|name| !rule_names().any(|known| known == *name)) {
            return Err(Error::UnknownRule(unknown.clone()));
        }
        self.rehearse(|world| {
            world.settle(false);
            Ok(world.audit_at_rest(namespace, disabled))
        })
    }

    fn audit_at_rest(&mut self, namespace: Option<&str>, disabled: &[String]) -> Audit {
        let mut survey = Survey { taints: BTreeMap::new() };
        self.cluster()
            .nodes()
            .for_each(|(id, info)| survey.taints.entry(info.node.taints.clone()).or_default().push(id));
        let (subjects, mut findings) = (self.subjects(namespace), Vec::new());
        for (index, &(rule, severity, check)) in
            RULES.iter().enumerate().filter(|(_, (name, ..))| !disabled.iter().any(|off| off == name))
        {
            (self.progress)(index, RULES.len());
            let mut report = |kind: Text, namespace, name, Advice { message, fix }| {
                findings.push(Finding { rule, severity, kind, namespace, name, message, fix })
            };
            match check {
                Check::Workload(check) => {
                    for subject in &subjects {
                        if let Some(advice) =
                            (!self.is_excused(subject, rule)).then(|| check(self, &survey, subject)).flatten()
                        {
                            report(
                                subject.name.kind.clone(),
                                subject.name.namespace.clone(),
                                subject.name.name.clone(),
                                advice,
                            );
                        }
                    }
                }
                Check::Nodes(check) if namespace.is_none() => {
                    let nodes = self.cluster().nodes().map(|(_, info)| &info.node);
                    let excused = Vec::from_iter(nodes.filter(|node| ignores(&node.meta.annotations, rule)).cloned());
                    for NodeFinding { kind, name, advice } in check(self) {
                        let is_meant = |node: &Arc<saihai_objects::Node>| {
                            if kind == "Node" { node.meta.name == name } else { usage::pool_of(node) == name }
                        };
                        if !excused.iter().any(is_meant) {
                            report(kind.into(), Text::default(), name, advice);
                        }
                    }
                }
                Check::Nodes(_) => {}
                Check::Budget(check) => {
                    let is_meant = |budget: &&Arc<PodDisruptionBudget>| {
                        namespace.is_none_or(|wanted| budget.meta.namespace == wanted)
                            && !ignores(&budget.meta.annotations, rule)
                            && !self.is_namespace_excused(&budget.meta.namespace, rule)
                    };
                    for budget in Vec::from_iter(self.cluster().all().filter(is_meant).cloned()) {
                        if let Some(advice) = check(self, &budget) {
                            report(
                                "PodDisruptionBudget".into(),
                                budget.meta.namespace.clone(),
                                budget.meta.name.clone(),
                                advice,
                            );
                        }
                    }
                }
            }
        }
        findings.sort_by_key(|finding| finding.severity);
        // What is guessed about placing pods hides no finding. An object that is left out can.
        let mut preamble = self.preamble();
        preamble.gaps.retain(
            |gap| matches!(gap, Warning::Input(input) if !matches!(input, saihai_manifests::Warning::Problem(_))),
        );
        Audit { preamble, findings, pools: usage::by(&mut self.scheduler.cluster, usage::pool_of) }
    }

    fn is_namespace_excused(&self, name: &Text, rule: &str) -> bool {
        let namespace = self.cluster().named::<saihai_objects::Namespace>(name);
        namespace.is_some_and(|namespace| ignores(&namespace.meta.annotations, rule))
    }

    fn is_excused(&self, subject: &AuditedWorkload, rule: &str) -> bool {
        ignores(&subject.sample.meta.annotations, rule)
            || self.is_namespace_excused(&subject.name.namespace, rule)
            || subject.workload.is_some_and(|place| ignores(&self.workloads[place].meta.annotations, rule))
    }

    fn subjects(&self, namespace: Option<&str>) -> Vec<AuditedWorkload> {
        let mut subjects: BTreeMap<WorkloadName, AuditedWorkload> = BTreeMap::new();
        let new = |name: &WorkloadName, sample| AuditedWorkload {
            name: name.clone(),
            sample,
            running: Vec::new(),
            workload: None,
        };
        let is_top = |meta: &saihai_objects::Meta| {
            meta.controller()
                .is_none_or(|owner| !matches!(&*owner.kind, "Deployment" | "Rollout" | "DeploymentConfig" | "CronJob"))
        };
        let mut parents = BTreeMap::new();
        for (place, workload) in self.workloads.iter().enumerate() {
            let name = workload.name();
            if is_top(&workload.meta) {
                subjects.insert(
                    name.clone(),
                    AuditedWorkload { workload: Some(place), ..new(&name, Arc::new(workload.blueprint.pod.clone())) },
                );
            } else if let Some(owner) = workload.meta.controller() {
                parents
                    .insert(name.clone(), WorkloadName { kind: owner.kind.clone(), name: owner.name.clone(), ..name });
            }
        }
        let placed = self.cluster().nodes().flat_map(|(_, info)| info.pods());
        // Static pods are the kubelet's business, not the scheduler's.
        let is_static = |pod: &Pod| crate::placing::is_tied_to_node(pod) && WorkloadName::of(pod).kind != "DaemonSet";
        for pod in placed.chain(&self.pending).filter(|pod| !pod.meta.is_terminating() && !is_static(pod)) {
            let own = WorkloadName::of(pod);
            let name = parents.get(&own).unwrap_or(&own);
            subjects
                .entry(name.clone())
                .or_insert_with(|| new(name, pod.clone()))
                .running
                .extend(pod.is_bound().then(|| pod.clone()));
        }
        subjects
            .into_values()
            .filter(|subject| namespace.is_none_or(|wanted| subject.name.namespace == wanted))
            .collect()
    }
}
