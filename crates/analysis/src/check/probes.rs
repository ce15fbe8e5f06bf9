//! Pods that a change brings only for a while, or only later. One of each is tried alone, on the cluster at rest.

use std::sync::Arc;

use saihai_engine::Remedy;
use saihai_engine::gangs::GangId;
use saihai_manifests::{Blueprint, Dump, MAX_PODS, Replica, WorkloadKind, WorkloadName};
use saihai_objects::{Meta, Object, Pod};

use super::{Comparison, Locator, Regression, in_short, name_of};
use crate::audit::Severity;
use crate::{Outcome, World, counted};

fn is_hook(meta: &Meta) -> bool {
    ["helm.sh/hook", "argocd.argoproj.io/hook"].into_iter().any(|key| meta.annotations.contains_key(key))
}

/// The change's Jobs, CronJobs and hooks. They end by themselves, don't run all at once, and can work in batches.
#[derive(Default)]
pub struct Runs(Vec<Run>);

struct Run {
    name: WorkloadName,
    blueprint: Blueprint,
    /// How many pods it has at once.
    width: usize,
}

impl Runs {
    /// Leaves them without pods in `dump`.
    pub fn take_from(dump: &mut Dump) -> Self {
        let changed = foldhash::HashSet::from_iter(dump.change.objects.iter().map(|(name, _)| name));
        let mut runs = Vec::new();
        for workload in dump.workloads.iter_mut().filter(|own| own.is_changed && changed.contains(&own.name())) {
            let is_new = !workload.exists || workload.replaced_blueprint.is_some();
            let is_run = match workload.kind {
                WorkloadKind::CronJob => true,
                // A hook is deleted and made anew. Any other Job that exists goes on as it is.
                WorkloadKind::Job => !workload.exists || is_hook(&workload.meta),
                _ => false,
            };
            if is_run {
                let width = if workload.kind == WorkloadKind::Job && !workload.exists {
                    workload.replicas
                } else {
                    workload.job_policy.parallelism
                };
                let run = || Run { name: workload.name(), blueprint: workload.blueprint.clone(), width };
                runs.extend((is_new && !workload.is_paused).then(run));
                workload.replicas = if workload.exists { workload.earlier_replicas } else { 0 };
                (workload.earlier_replicas, workload.replaced_blueprint) = (workload.replicas, None);
            }
        }
        dump.objects.retain(|object| {
            let Object::Pod(pod) = object else { return true };
            let Some(refusal) = dump.new_pods.get(&pod.meta.key()).filter(|_| is_hook(&pod.meta)) else { return true };
            let mut blueprint = Blueprint::default();
            (blueprint.pod, blueprint.refusal) = (Pod::clone(pod), refusal.clone());
            runs.push(Run { name: WorkloadName::of(pod), blueprint, width: 1 });
            false
        });
        Self(runs)
    }
}

impl World {
    /// A gang's pod can't start without the others, which may be of several Jobs. The first pod of each is `NAME-run`.
    fn add_rest_of_gang(&mut self, blueprint: &Blueprint, runs: &[Run]) {
        let Some(id) = self.gang_of(&blueprint.pod) else { return };
        for run in runs.iter().filter(|run| GangId::of(&run.blueprint.pod).as_ref() == Some(&id)) {
            for number in 0..run.width.min(MAX_PODS) {
                let suffix = if number == 0 { String::new() } else { format!("-{number}") };
                let pod = self.admit_replica(run.blueprint.replica(format!("{}-run{suffix}", run.name.name)));
                self.pending.push(pod);
            }
        }
    }

    /// To be called in a rehearsal. Returns the rule that the pod breaks, and how.
    fn probe(&mut self, blueprint: &Blueprint, replica: Replica) -> Option<(&'static str, String)> {
        let pod = self.admit_replica(replica);
        if let Some(refusal) = blueprint.refusal.clone().or_else(|| self.charge_quotas(&pod)) {
            return Some(("pod-refused", format!("is refused: {refusal}")));
        }
        let tried = self.try_pod(&pod, false);
        match (&tried.remedy, tried.outcome) {
            (_, Outcome::Gated) => Some(("pod-pending", format!("is never tried: {}", tried.gang_problem?))),
            (_, Outcome::Fits) => None,
            (Remedy::Preempt(candidates), _) => {
                Some(("pod-preempted", format!("preempts {}", counted(candidates.first()?.victims.len(), "pod"))))
            }
            _ => Some(("pod-pending", format!("fits nowhere: {}", in_short(tried.message.as_deref()?)))),
        }
    }
}

impl Comparison<'_> {
    pub(super) fn runs_that_cannot_start(&mut self, locator: &Locator<'_>) -> Vec<Regression> {
        let regression = |Run { name, blueprint, .. }: &Run| {
            let (rule, how) = self.after.world.rehearse(|world| {
                world.add_rest_of_gang(blueprint, &self.runs.0);
                world.probe(blueprint, blueprint.replica(format!("{}-run", name.name)))
            })?;
            Some(locator.regression(rule, Severity::Error, name, format!("its pod {how}")))
        };
        self.runs.0.iter().filter_map(regression).collect()
    }

    /// Of the workloads that keep their old pods for now: by `OnDelete`, a partition or a pause.
    pub(super) fn templates_that_fit_nowhere(&mut self, locator: &Locator<'_>) -> Vec<Regression> {
        let (world, mut found) = (&mut self.after.world, Vec::new());
        let held_back =
            self.after.simulation.workloads.iter().filter(|own| !own.complete && !own.stuck && own.updated == 0);
        for name in held_back.map(name_of).filter(|name| locator.altered.contains(name)) {
            let is_own = |pod: &&Arc<Pod>| world.owner_of(pod).as_ref() == Some(&name);
            let old = world.cluster().placed_pods().filter(is_own).min_by_key(|pod| &pod.meta.name).cloned();
            let workload = world.workloads.iter().find(|workload| workload.name() == name);
            let Some((old, blueprint)) = old.zip(workload.map(|workload| workload.blueprint.clone())) else { continue };
            let successor = match name.kind.as_str() {
                "DaemonSet" => blueprint.daemon(old.meta.name.clone(), &old.node_name),
                _ => blueprint.replica(old.meta.name.clone()),
            };
            let outcome = world.rehearse(|world| {
                world.remove_pod(&old);
                world.probe(&blueprint, successor)
            });
            let message = |how| format!("its pods stay for now, but the next to be replaced {how}");
            found.extend(outcome.map(|(rule, how)| locator.regression(rule, Severity::Warning, &name, message(how))));
        }
        found
    }
}
