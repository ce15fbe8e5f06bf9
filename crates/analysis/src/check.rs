//! What a change makes worse: the cluster comes to rest with it and without it, and the two are compared.

mod drains;
mod probes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use saihai_manifests::{Blueprint, Change, Location, Problem, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{Key, PodSpec, Text};
use serde::Serialize;

pub use self::probes::Runs;
use crate::audit::{Finding, Severity};
use crate::simulate::{SimulatedPod, Simulation};
use crate::{Eviction, EvictionReason, Result, Warning, WorkloadProgress, World, counted};

/// Those of `audit` come beside these.
pub const RULES: [&str; 7] =
    ["rollout-stuck", "pod-pending", "pod-refused", "pod-preempted", "node-undrainable", "field-ignored", GAP];
/// For something that the answer leaves out, and that could make it worse.
pub const GAP: &str = "not-modelled";

/// So many stuck workloads get their cause in the words of `explain`. The others have the scheduler's.
const MAX_EXPLAINED: usize = 20;

#[derive(Debug, Serialize)]
pub struct Regression {
    pub rule: &'static str,
    pub severity: Severity,
    /// As `Kind namespace/name`. Empty if it is about the input as a whole.
    pub object: String,
    pub message: String,
    pub fix: Option<String>,
    /// Those that can no longer be drained.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Text>,
    /// The object's manifest, or that of the likeliest cause.
    #[serde(flatten)]
    pub location: Option<Location>,
}

/// A cluster that has come to rest.
pub struct Outcome {
    pub world: World,
    pub simulation: Simulation,
}

impl Outcome {
    pub fn of(mut world: World) -> Self {
        // Otherwise a pod of another scheduler could never be placed, and so never get worse.
        world.stands_in_for_other_schedulers = true;
        Self { simulation: world.simulate(None), world }
    }
}

fn name_of(workload: &WorkloadProgress) -> WorkloadName {
    WorkloadName { namespace: workload.namespace.clone(), kind: workload.kind.clone(), name: workload.name.clone() }
}

/// Without what the postFilter plugins add to a scheduler's message.
fn in_short(message: &str) -> &str {
    message.split(". ").next().unwrap_or_default()
}

pub struct Comparison<'a> {
    pub before: &'a mut Outcome,
    pub after: &'a mut Outcome,
    pub change: &'a Change,
    pub runs: &'a Runs,
}

/// The rules of `audit` that go by where pods happen to have landed.
const RULES_OF_CHANCE: [&str; 4] = ["replicas-in-one-zone", "special-node-squatter", "pool-idle", "rollout-deadlock"];

/// The kinds besides workloads that change what pods ask for, or what there is.
const KINDS_THAT_MOVE_ROOM: [&str; 7] =
    ["Node", "Pod", "DeviceClass", "DeviceTaintRule", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"];

/// Whether it asks the scheduler for anything else than it did. A new image doesn't.
fn changes_demand(workload: &Workload) -> bool {
    let without_images = |blueprint: &Blueprint| {
        let mut spec = PodSpec::clone(&workload.under_revision(blueprint, "any").pod.spec);
        spec.containers.iter_mut().chain(&mut spec.init_containers).for_each(|own| own.image = Text::default());
        spec
    };
    let differs = |earlier: &Blueprint| without_images(earlier) != without_images(&workload.blueprint);
    let is_new = !workload.exists && (workload.replicas > 0 || workload.kind == WorkloadKind::DaemonSet);
    is_new
        || workload.replicas != workload.earlier_replicas
        || workload.replaced_blueprint.as_deref().is_some_and(differs)
}

/// Makes regressions, each with its place in the change.
struct Locator<'a> {
    change: &'a Change,
    places: HashMap<&'a WorkloadName, &'a Location>,
    /// The workloads that get other pods by the change, in the order of the input.
    altered: Vec<WorkloadName>,
    /// Without that, pods only trade places, and what follows from where they land is not the change's doing.
    changes_demand: bool,
}

impl Locator<'_> {
    fn regression(&self, rule: &'static str, severity: Severity, object: &WorkloadName, message: String) -> Regression {
        let altered = || self.altered.iter().filter_map(|name| self.places.get_key_value(name));
        let of_neighbour = || altered().find(|(name, _)| name.namespace == object.namespace).or(altered().next());
        let place = self.places.get(object).or_else(|| Some(of_neighbour()?.1)).copied();
        let location = place.or(self.change.objects.first().map(|(_, place)| place)).cloned();
        let object = format!("{} {}", object.kind, Key::new(object.namespace.clone(), object.name.clone()));
        Regression { rule, severity, object, message, fix: None, nodes: Vec::new(), location }
    }
}

impl Comparison<'_> {
    /// The worst first. `disabled` may name any rule, those of `audit` too.
    pub fn regressions(&mut self, disabled: &[String]) -> Result<Vec<Regression>> {
        let altered = self.after.world.workloads.iter().filter(|own| own.is_changed && own.alters_pods());
        let locator = &Locator {
            change: self.change,
            places: self.change.objects.iter().map(|(name, place)| (name, place)).collect(),
            changes_demand: altered.clone().any(changes_demand)
                || self.change.objects.iter().any(|(name, _)| KINDS_THAT_MOVE_ROOM.contains(&name.kind.as_str())),
            altered: altered.map(|workload| workload.name()).collect(),
        };
        let mut found = [self.refusals(locator), self.stuck_workloads(locator), self.pending_pods(locator)]
            .into_iter()
            .chain([
                self.preemptions(locator),
                self.ignored_fields(),
                self.gaps(locator),
                self.audit_findings(locator)?,
            ])
            .flatten()
            .collect::<Vec<_>>();
        found.extend(self.runs_that_cannot_start(locator));
        found.extend(self.templates_that_fit_nowhere(locator));
        if disabled.iter().all(|rule| rule != "node-undrainable") {
            found.extend(self.undrainable_nodes(locator)?);
        }
        found.retain(|regression| disabled.iter().all(|rule| rule != regression.rule));
        found.sort_by_key(|regression| regression.severity);
        Ok(found)
    }

    /// Those that are stuck anew, or lack more pods of their template than they did, or have fewer that run at all.
    fn workloads_worse_off(&self) -> impl Iterator<Item = &WorkloadProgress> {
        let stuck = self.before.simulation.workloads.iter().filter(|workload| workload.stuck);
        let before = HashMap::from_iter(stuck.map(|workload| (name_of(workload), workload)));
        self.after.simulation.stuck_workloads().filter(move |now| {
            let shortfall = |own: &WorkloadProgress| own.wanted.saturating_sub(own.updated);
            let running = |own: &WorkloadProgress| (own.updated + own.old).min(now.wanted);
            before
                .get(&name_of(now))
                .is_none_or(|then| shortfall(now) > shortfall(then) || running(now) < running(then))
        })
    }

    fn refusals(&self, locator: &Locator<'_>) -> Vec<Regression> {
        let worse_off = HashSet::from_iter(self.workloads_worse_off().map(name_of));
        let before = HashSet::from_iter(self.before.simulation.refused.iter().map(|pod| &pod.workload));
        let refused = self.after.simulation.refused.iter();
        let new = refused.filter(|pod| worse_off.contains(&pod.workload) || !before.contains(&pod.workload));
        let message = |why: &str| format!("a pod of it is refused: {why}");
        new.map(|pod| locator.regression("pod-refused", Severity::Error, &pod.workload, message(&pod.message)))
            .collect()
    }

    fn stuck_workloads(&mut self, locator: &Locator<'_>) -> Vec<Regression> {
        let refused = HashSet::from_iter(self.after.simulation.refused.iter().map(|pod| &pod.workload));
        let stuck = self.workloads_worse_off().filter(|workload| !refused.contains(&name_of(workload)));
        let stuck = Vec::from_iter(stuck.map(|own| (name_of(own), own.updated, own.wanted, own.message.clone())));
        let regression = |(index, (name, updated, wanted, message)): (usize, (WorkloadName, _, _, Option<String>))| {
            let cause = (index < MAX_EXPLAINED).then(|| self.after.world.cause_of_pending(&name)).flatten();
            let why = cause.as_deref().unwrap_or(in_short(message.as_deref().unwrap_or_default()));
            let message = format!("it stops at {updated} of {}; {why}", counted(wanted, "pod"));
            locator.regression("rollout-stuck", Severity::Error, &name, message)
        };
        stuck.into_iter().enumerate().map(regression).collect()
    }

    /// Those without a controller. The others count with their workloads.
    fn pending_pods(&self, locator: &Locator<'_>) -> Vec<Regression> {
        let [before, after] = [&self.before, &self.after].map(|outcome| {
            outcome.simulation.pods.iter().filter(|pod| pod.node.is_none() && pod.workload.kind == "Pod")
        });
        let before = HashSet::from_iter(before.map(|pod| &pod.workload));
        let regression = |pod: &SimulatedPod| {
            let message = format!("it stays Pending: {}", in_short(pod.message.as_deref().unwrap_or_default()));
            locator.regression("pod-pending", Severity::Error, &pod.workload, message)
        };
        after.filter(|pod| !before.contains(&pod.workload)).map(regression).collect()
    }

    fn preemptions(&self, locator: &Locator<'_>) -> Vec<Regression> {
        let [before, after] = [&self.before, &self.after].map(|outcome| {
            let mut by_victim = BTreeMap::<&WorkloadName, Vec<&Eviction>>::new();
            let preempted = outcome.simulation.evicted.iter().filter(|own| own.reason == EvictionReason::Preempted);
            preempted.for_each(|eviction| by_victim.entry(&eviction.workload).or_default().push(eviction));
            by_victim
        });
        let workloads = HashMap::from_iter(
            self.after.simulation.pods.iter().map(|pod| (format!("{}/{}", pod.namespace, pod.name), &pod.workload)),
        );
        let regression = |(victim, evictions): (&WorkloadName, Vec<&Eviction>)| {
            let count = evictions.len().checked_sub(before.get(victim).map_or(0, Vec::len)).filter(|more| *more > 0)?;
            let preemptors = || evictions.iter().filter_map(|eviction| workloads.get(eviction.by.as_ref()?).copied());
            let of_change = preemptors().find(|workload| locator.places.contains_key(workload));
            let (object, message) = match of_change.or_else(|| preemptors().next()) {
                Some(preemptor) => (preemptor, format!("it preempts {} of {victim}", counted(count, "pod"))),
                None => (victim, format!("it loses {} to preemption", counted(count, "pod"))),
            };
            let fix = Some("lower its priority or its requests, or add nodes first".into());
            Some(Regression { fix, ..locator.regression("pod-preempted", Severity::Error, object, message) })
        };
        after.into_iter().filter_map(regression).collect()
    }

    fn ignored_fields(&self) -> Vec<Regression> {
        let regression = |problem: &Problem| Regression {
            rule: "field-ignored",
            severity: Severity::Warning,
            object: problem.object.clone(),
            message: format!("{}: {}", problem.field, problem.message),
            fix: None,
            nodes: Vec::new(),
            location: Some(Location { file: problem.file.clone(), line: problem.line.max(1) }),
        };
        self.change.ignored_fields.iter().map(regression).collect()
    }

    /// Those that the change brings, and those of a baseline that is only a part of its cluster.
    fn gaps(&self, locator: &Locator<'_>) -> Vec<Regression> {
        let is_blind_spot = |gap: &Warning| {
            matches!(gap, Warning::NoRunningPods | Warning::Input(saihai_manifests::Warning::Forbidden { .. }))
        };
        let gaps = self.after.simulation.preamble.gaps.iter();
        let regression = |gap: &Warning| {
            let nothing = WorkloadName { namespace: Text::default(), kind: Text::default(), name: Text::default() };
            let general = Regression {
                object: String::new(),
                ..locator.regression(GAP, Severity::Warning, &nothing, gap.to_string())
            };
            match gap {
                Warning::Input(saihai_manifests::Warning::Problem(problem)) if problem.line > 0 => Regression {
                    object: problem.object.clone(),
                    message: format!("{}: {}", problem.field, problem.message),
                    location: Some(Location { file: problem.file.clone(), line: problem.line }),
                    ..general
                },
                _ => general,
            }
        };
        gaps.filter(|gap| is_blind_spot(gap) || !self.before.simulation.preamble.gaps.contains(gap))
            .map(regression)
            .collect()
    }

    fn audit_findings(&mut self, locator: &Locator<'_>) -> Result<Vec<Regression>> {
        let identity = |finding: &Finding| {
            let (namespace, kind, name) = (finding.namespace.clone(), finding.kind.clone(), finding.name.clone());
            (finding.rule, WorkloadName { namespace, kind, name })
        };
        let before = HashSet::from_iter(self.before.world.audit(None, &[])?.findings.iter().map(identity));
        let regression = |finding: Finding| {
            let (rule, object) = Some(identity(&finding)).filter(|identity| !before.contains(identity))?;
            // A workload's own strategy can make its rollouts deadlock.
            let is_own_doing = rule == "rollout-deadlock" && locator.places.contains_key(&object);
            if RULES_OF_CHANCE.contains(&rule) && !locator.changes_demand && !is_own_doing {
                return None;
            }
            Some(Regression {
                fix: Some(finding.fix),
                ..locator.regression(rule, finding.severity, &object, finding.message)
            })
        };
        Ok(self.after.world.audit(None, &[])?.findings.into_iter().filter_map(regression).collect())
    }
}
