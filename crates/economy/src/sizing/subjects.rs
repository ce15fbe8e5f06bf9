//! The workloads to be sized, as people think of them.

use std::collections::{BTreeMap, BTreeSet};

use saihai_analysis::World;
use saihai_manifests::{Dump, HorizontalAutoscaler, Limit, Quota, Strategy, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{Container, Key, Meta, Pod, PodSpec, Text, Time};

use crate::history::{Source, framework_of};
use crate::prices::PodBilling;

/// What bears on sizes, and has no place in the model of the cluster.
#[derive(Clone, Default)]
pub struct Policies {
    pub limit_ranges: BTreeMap<Key, Vec<Limit>>,
    pub quotas: Vec<Quota>,
    pub autoscalers: saihai_manifests::Autoscalers,
}

impl Policies {
    pub fn of(dump: &Dump) -> Self {
        Self {
            limit_ranges: dump.limit_ranges.clone(),
            quotas: dump.quotas.clone(),
            autoscalers: dump.autoscalers.clone(),
        }
    }

    /// Why a LimitRange would refuse such a pod.
    pub fn breach(&self, namespace: &Text, spec: &PodSpec) -> Option<String> {
        self.limits_in(namespace).iter().find_map(|range| range.breach(spec))
    }

    pub(crate) fn limits_in(&self, namespace: &Text) -> Vec<&Limit> {
        let ranges = self.limit_ranges.range(Key::new(namespace.clone(), "")..);
        ranges.take_while(|(key, _)| key.namespace == *namespace).flat_map(|(_, limits)| limits).collect()
    }
}

#[derive(Clone)]
pub struct Subject {
    pub name: WorkloadName,
    /// The Deployment that has its template, if it is a Rollout that borrows one.
    pub lender: Option<WorkloadName>,
    /// That of its template, followed by the containers that only its pods have.
    pub spec: PodSpec,
    /// The containers that a webhook adds, which no patch of the template reaches.
    pub injected: Vec<Text>,
    pub replicas: usize,
    /// Those of the input.
    pub pods: Vec<Key>,
    /// Why no patch can change its requests.
    pub why_unpatchable: Option<String>,
    /// The tool that applies it from a source, and would undo a patch.
    pub deployed_by: Option<&'static str>,
    pub autoscalers: Vec<HorizontalAutoscaler>,
    pub vertical_autoscaler: Option<Text>,
    /// What its pods' statuses tell of.
    pub oom_kills: Vec<(Text, Time)>,
    pub failing_pod: Option<Text>,
    /// Each with the time of its start.
    pub running_pods: Vec<(Text, Time)>,
    /// Its pods are on nodes that are made for them, and billed by them.
    pub gets_own_nodes: bool,
    /// Whether a changed template replaces all pods with nobody's help.
    pub rolls_out_by_itself: bool,
    /// When each resource was last raised, if that is known. A kill or throttling before then calls for no more.
    pub raised: BTreeMap<Text, Time>,
}

pub struct Subjects {
    by_name: BTreeMap<WorkloadName, Subject>,
    /// For the name of each workload and autoscaler, the namespaces that have one.
    namesakes: BTreeMap<Text, BTreeSet<Text>>,
}

/// The tool that applies an object from a source, by the marks that it leaves.
pub fn deployed_by(meta: &Meta) -> Option<&'static str> {
    let marks = [
        ("argocd.argoproj.io/tracking-id", "Argo CD"),
        ("argocd.argoproj.io/instance", "Argo CD"),
        ("kustomize.toolkit.fluxcd.io/name", "Flux"),
        ("helm.toolkit.fluxcd.io/name", "Flux"),
        ("meta.helm.sh/release-name", "Helm"),
    ];
    let is_marked = |key| meta.labels.contains_key(key) || meta.annotations.contains_key(key);
    marks.into_iter().find(|(key, _)| is_marked(key)).map(|(_, tool)| tool)
}

impl Subject {
    pub fn new(name: WorkloadName, spec: PodSpec, why_unpatchable: Option<String>) -> Self {
        let (injected, replicas, pods, deployed_by, autoscalers, vertical_autoscaler) = Default::default();
        let (oom_kills, failing_pod, running_pods, gets_own_nodes, rolls_out_by_itself) = Default::default();
        Self {
            name,
            lender: None,
            spec,
            injected,
            replicas,
            pods,
            why_unpatchable,
            deployed_by,
            autoscalers,
            vertical_autoscaler,
            oom_kills,
            failing_pod,
            running_pods,
            gets_own_nodes,
            rolls_out_by_itself,
            raised: BTreeMap::new(),
        }
    }

    fn of_workload(workload: &Workload) -> Self {
        let why_unpatchable = match (workload.meta.controller(), workload.kind) {
            (Some(owner), _) => Some(format!("{} {} would undo a patch; set the size there", owner.kind, owner.name)),
            (_, WorkloadKind::Job) => Some("a Job's template can't be changed; set the size for its next run".into()),
            _ => None,
        };
        let spec = PodSpec::clone(&workload.blueprint.pod.spec);
        Self {
            replicas: workload.replicas,
            lender: workload.lender(),
            deployed_by: deployed_by(&workload.meta),
            rolls_out_by_itself: !workload.is_paused
                && workload.ordinals.partition == 0
                && !matches!(workload.strategy, Strategy::OnDelete),
            ..Self::new(workload.name(), spec, why_unpatchable)
        }
    }

    fn add_pod(&mut self, pod: &Pod) {
        self.pods.push(pod.meta.key());
        self.replicas = self.replicas.max(self.pods.len());
        self.oom_kills.extend(pod.status.oom_kills.iter().cloned());
        self.failing_pod = self.failing_pod.take().or(pod.status.is_failing.then(|| pod.meta.name.clone()));
        self.running_pods
            .extend(pod.status.start_time.filter(|_| pod.status.ready).map(|time| (pod.meta.name.clone(), time)));
        for container in pod.spec.lasting_containers() {
            if !self.spec.all_containers().any(|own| own.name == container.name) {
                self.injected.push(container.name.clone());
                let list =
                    if container.is_sidecar() { &mut self.spec.init_containers } else { &mut self.spec.containers };
                list.push(Container::clone(container));
            }
        }
    }

    /// Whether its pods run to an end, so that gaps in its history are no fault.
    pub fn is_batch(&self) -> bool {
        let kinds = ["Job", "CronJob", "SparkDriver", "SparkExecutor", "AirflowTask"];
        kinds.contains(&&*self.name.kind) || matches!(&*self.spec.restart_policy, "Never" | "OnFailure")
    }
}

/// The workload of each pod, with the runs of a CronJob, of Spark and of Airflow gathered under their own names.
pub struct Ownership<'a> {
    world: &'a World,
    cron_jobs: BTreeMap<WorkloadName, WorkloadName>,
}

impl<'a> Ownership<'a> {
    pub fn in_world(world: &'a World) -> Self {
        let of_run = |job: &Workload| {
            let owner = job.meta.controller().filter(|owner| owner.kind == "CronJob")?;
            Some((job.name(), WorkloadName { kind: owner.kind.clone(), name: owner.name.clone(), ..job.name() }))
        };
        Self { world, cron_jobs: world.workloads.iter().filter_map(of_run).collect() }
    }

    pub fn of(&self, pod: &Pod) -> WorkloadName {
        let owner = self.world.owner_of(pod).unwrap_or_else(|| WorkloadName::of(pod));
        if WorkloadKind::from_name(&owner.kind).is_some() {
            return self.cron_jobs.get(&owner).cloned().unwrap_or(owner);
        }
        let Key { namespace, name } = pod.meta.key();
        let container = pod.spec.containers.first().map(|container| container.name.clone()).unwrap_or_default();
        match framework_of(&Source { namespace, pod: name, container }) {
            Some(framework) => framework,
            None if owner.kind == "Node" => WorkloadName { kind: "Pod".into(), name: pod.meta.name.clone(), ..owner },
            None => owner,
        }
    }
}

impl Subjects {
    /// Of one namespace, or of all.
    pub fn of(world: &World, policies: &Policies, namespace: Option<&str>) -> Self {
        let ownership = Ownership::in_world(world);
        let is_wanted = |meta: &Meta| namespace.is_none_or(|name| meta.namespace == name) && !meta.is_terminating();
        let is_own =
            |workload: &&Workload| !workload.is_revision() && !ownership.cron_jobs.contains_key(&workload.name());
        let workloads = world.workloads.iter().filter(is_own).filter(|workload| is_wanted(&workload.meta));
        let mut subjects: BTreeMap<_, _> = workloads.map(|own| (own.name(), Subject::of_workload(own))).collect();

        for lender in world.workloads.iter().filter_map(Workload::lender) {
            subjects.remove(&lender);
        }

        let mut pods = Vec::from_iter(world.cluster().placed_pods().chain(&world.pending));
        pods.sort_by_key(|pod| &pod.meta.name);
        for pod in pods.into_iter().filter(|pod| is_wanted(&pod.meta)) {
            let subject = subjects.entry(ownership.of(pod)).or_insert_with_key(|name| {
                let why = "the input has no template for it; set the size where its pods are made";
                Subject::new(name.clone(), PodSpec::clone(&pod.spec), Some(why.into()))
            });
            subject.add_pod(pod);
            subject.gets_own_nodes |=
                world.cluster().node_named(&pod.node_name).is_some_and(|info| PodBilling::of(&info.node).is_some());
        }
        for autoscaler in &policies.autoscalers.horizontal {
            subjects.entry(autoscaler.workload.clone()).and_modify(|own| own.autoscalers.push(autoscaler.clone()));
        }
        for (workload, name) in &policies.autoscalers.vertical {
            subjects.entry(workload.clone()).and_modify(|own| own.vertical_autoscaler = Some(name.clone()));
        }
        let mut namesakes = BTreeMap::<Text, BTreeSet<Text>>::new();
        for Subject { name, lender, autoscalers, .. } in subjects.values() {
            let name = lender.as_ref().unwrap_or(name);
            for own in autoscalers.iter().map(|own| &own.name).chain([&name.name]) {
                namesakes.entry(own.clone()).or_default().insert(name.namespace.clone());
            }
        }
        Self { by_name: subjects, namesakes }
    }

    pub fn has_namesake_outside(&self, namespace: &Text, name: &Text) -> bool {
        self.namesakes.get(name).into_iter().flatten().any(|other| other != namespace)
    }

    pub(super) fn contains(&self, name: &WorkloadName) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Subject> {
        self.by_name.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Subject> {
        self.by_name.values_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }
}
