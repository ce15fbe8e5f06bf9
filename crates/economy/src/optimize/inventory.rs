//! Today's nodes and pods, taken out of the model so that plans can be tried on other threads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use saihai_analysis::{NodeTemplate, Warning, World, is_tied_to_node};
use saihai_engine::cluster::Fork;
use saihai_engine::gangs::{Gang, Level};
use saihai_engine::plugins::dynamic_resources::made_for;
use saihai_engine::{Admission, Cluster, Profile};
use saihai_manifests::{Workload, WorkloadKind, WorkloadName};
use saihai_objects::{
    CsiNode, Node, NodeSelector, PersistentVolume, PersistentVolumeClaim, Pod, PodStatus, ResourceClaim, SELECTED_NODE,
    Text,
};

use super::dormant;
use super::load::Load;
use crate::prices::{PodBilling, Prices};

#[derive(Clone)]
pub struct Inventory {
    pub profiles: Arc<[Profile]>,
    /// All objects but nodes and pods.
    pub surroundings: Fork,
    pub nodes: Vec<CurrentNode>,
    pub tenants: Vec<Tenant>,
    /// Each DaemonSet, with a pod like those that it makes.
    pub daemon_sets: Vec<(Workload, Arc<Pod>)>,
    /// How many of the tenants stand for an autoscaler's peak.
    pub peak_replicas: usize,
}

#[derive(Clone)]
pub struct CurrentNode {
    pub node: Arc<Node>,
    pub template: NodeTemplate,
    /// Like it, under another name.
    successor: Arc<Node>,
    pub volume_limit: u32,
    pub per_hour: f64,
    pub billing: Option<PodBilling>,
    pub why_protected: Option<String>,
    /// Whether right-sizing has made one of its pods larger.
    pub has_grown_pods: bool,
    /// Its DaemonSets' pods and static pods.
    pub tied_pods: Vec<Arc<Pod>>,
}

/// A pod that needs a place.
#[derive(Clone)]
pub struct Tenant {
    /// As if it were new.
    pub pod: Arc<Pod>,
    pub workload: WorkloadName,
    pub load: Load,
    /// Its place among the nodes. `None` for one that is Pending, or does not exist yet.
    pub home: Option<usize>,
    /// For a replica that does not exist yet, the node of the pod that it copies.
    pub like: Option<usize>,
    /// It stands for a CronJob between runs, or a workload that is scaled to zero.
    pub is_dormant: bool,
    /// Where its volumes can be reached from.
    pub volume_affinities: Vec<NodeSelector>,
}

impl CurrentNode {
    pub fn offered(&self) -> Load {
        Load::new(&self.node.allocatable, self.node.max_pods, self.volume_limit)
    }

    /// Whether the pod could run on another node of this kind.
    pub fn could_spare(&self, tenant: &Tenant) -> bool {
        tenant.pod.spec.resource_claims.is_empty() && tenant.may_use(&self.successor)
    }

    pub fn tied_load(&self) -> Load {
        self.tied_pods.iter().map(|pod| Load::new(&pod.spec.requests(), 1, 0)).sum()
    }

    pub fn room(&self) -> Load {
        self.offered() - self.tied_load()
    }
}

impl Tenant {
    pub fn new(world: &mut World, pod: &Arc<Pod>, home: Option<usize>) -> Self {
        let mut own = world.under_own_scheduler(pod);
        keep_in_its_domain(world, &mut own);
        let cluster = world.cluster();
        let claims =
            pod.spec.volumes.iter().filter_map(|volume| cluster.get::<PersistentVolumeClaim>(&volume.claim(pod)?));
        let volumes =
            Vec::from_iter(claims.filter_map(|claim| cluster.named::<PersistentVolume>(&claim.spec.volume_name)));
        let volume_affinities =
            Vec::from_iter(volumes.iter().filter_map(|own| own.spec.node_affinity.required.clone()));
        // Network file systems are reached from anywhere, and take up no attachment.
        let attached =
            volumes.iter().filter(|own| own.csi_handle().is_some() && own.spec.node_affinity.required.is_some());
        let status =
            PodStatus { resource_claim_statuses: pod.status.resource_claim_statuses.clone(), ..PodStatus::default() };
        Self {
            workload: world.owner_of(pod).unwrap_or_else(|| WorkloadName::of(pod)),
            load: Load::new(&pod.spec.requests(), 1, attached.count() as u32),
            pod: Arc::new(Pod { node_name: Text::default(), status, ..Pod::clone(&own) }),
            home,
            like: None,
            is_dormant: false,
            volume_affinities,
        }
    }

    /// Whether the node's labels and taints let it in.
    pub fn may_use(&self, node: &Node) -> bool {
        let spec = &self.pod.spec;
        node.meta.labels.includes(&spec.node_selector)
            && self.required_selectors().all(|selector| selector.matches(node))
            && node.taints.iter().all(|taint| !taint.effect.is_hard() || taint.is_tolerated_by(&spec.tolerations))
    }

    pub fn required_selectors(&self) -> impl Iterator<Item = &NodeSelector> {
        self.pod.spec.affinity.node_affinity.required.iter().chain(&self.volume_affinities)
    }

    /// One more replica, without the volumes that would be its own.
    fn copy(&self, number: usize) -> Self {
        let mut pod = Pod::clone(&self.pod);
        pod.meta.name = format!("{} ({} {number})", self.workload.name, self.workload.kind).into();
        if pod.spec.volumes.iter().any(|volume| volume.claim(&pod).is_some()) || !pod.spec.resource_claims.is_empty() {
            pod.spec.edit(|spec| (spec.volumes, spec.resource_claims) = Default::default());
        }
        Self { pod: Arc::new(pod), home: None, like: self.home, volume_affinities: Vec::new(), ..self.clone() }
    }
}

impl Inventory {
    /// `peaks` has the replicas to leave room for. `world` is at rest.
    pub fn of(world: &mut World, prices: &Prices, peaks: &BTreeMap<WorkloadName, usize>) -> Self {
        let (mut nodes, mut tenants) = (Vec::new(), Vec::new());
        let mut kept_for_gangs = world.nodes_kept_for_gangs();
        for id in world.cluster().all_nodes().clone().iter() {
            let why_protected = kept_for_gangs.remove(&id).or_else(|| world.why_protected(id));
            let (cluster, info) = (world.cluster(), world.cluster().node(id));
            let staying = info.pods().filter(|pod| !pod.meta.is_terminating()).cloned();
            let (tied_pods, others): (Vec<_>, Vec<_>) = staying.partition(|pod| is_tied_to_node(pod));
            let drivers = cluster.named::<CsiNode>(info.name()).into_iter().flat_map(|limits| &limits.spec.drivers);
            let limits = Vec::from_iter(drivers.filter_map(|driver| driver.allocatable.count));
            let template = NodeTemplate::like(&info.node, cluster);
            nodes.push(CurrentNode {
                node: info.node.clone(),
                successor: Arc::new(template.named(&"new node".into())),
                template,
                volume_limit: limits.into_iter().reduce(u32::saturating_add).unwrap_or(u32::MAX),
                per_hour: prices.of_node(info).0,
                billing: PodBilling::of(&info.node),
                why_protected,
                has_grown_pods: false,
                tied_pods,
            });
            tenants.extend(others.iter().map(|pod| Tenant::new(world, pod, Some(nodes.len() - 1))));
        }
        for pod in world.pending.clone().iter().filter(|pod| !is_tied_to_node(pod)) {
            let tenant = Tenant::new(world, pod, None);
            tenants.extend(matches!(world.scheduler.admit(&tenant.pod), Admission::Admitted).then_some(tenant));
        }
        let copies = replicas_at_peak(world, &tenants, peaks);
        let peak_replicas = copies.len();
        tenants.extend(copies);
        tenants.extend(dormant::tenants(world, &tenants));
        // The order of the input must not change the plan, and a workload's pods are made one after another.
        tenants.sort_by(|a, b| (&a.workload, &a.pod.meta.name).cmp(&(&b.workload, &b.pod.meta.name)));
        Self {
            profiles: world.scheduler.profiles().clone(),
            surroundings: surroundings(world.cluster()),
            daemon_sets: daemon_sets(world, &nodes),
            nodes,
            tenants,
            peak_replicas,
        }
    }

    /// The pods that a new node would have from the start. `model` is the node that it takes after.
    pub fn pods_tied_to(&self, node: &Node, model: &CurrentNode) -> Vec<Arc<Pod>> {
        let known: BTreeSet<WorkloadName> = self.daemon_sets.iter().map(|(set, _)| set.name()).collect();
        let of_sets = self.daemon_sets.iter().filter(|(set, _)| set.runs_on(node)).map(|(_, pod)| pod);
        of_sets.chain(model.tied_pods.iter().filter(|pod| !known.contains(&WorkloadName::of(pod)))).cloned().collect()
    }
}

/// Trials place pods one by one, so a member of a gang that must stay in one rack selects that rack.
fn keep_in_its_domain(world: &mut World, pod: &mut Arc<Pod>) {
    let Some(Gang { id, required: Some(level), .. }) = world.gang_around(pod) else { return };
    let home = world.cluster().node_named(&pod.node_name);
    match level {
        Level::Label(key) if let Some(value) = home.and_then(|info| info.node.meta.labels.get(&key)) => {
            Arc::make_mut(pod).spec.edit(|spec| spec.node_selector.insert(key.clone(), value.clone()));
        }
        _ => world.warn(Warning::GroupPlannedApart(id.key)),
    }
}

fn replicas_at_peak(world: &mut World, tenants: &[Tenant], peaks: &BTreeMap<WorkloadName, usize>) -> Vec<Tenant> {
    let mut existing = BTreeMap::<&WorkloadName, Vec<&Tenant>>::new();
    for tenant in tenants.iter().filter(|tenant| peaks.contains_key(&tenant.workload)) {
        existing.entry(&tenant.workload).or_default().push(tenant);
    }
    let mut copies = Vec::new();
    for (name, &peak) in peaks {
        match existing.get(name) {
            Some(own) => copies.extend((own.len()..peak).map(|number| own[number % own.len()].copy(number))),
            None => {
                let Some(scaled_to_zero) = world.workloads.iter().find(|own| own.name() == *name) else { continue };
                let pod = scaled_to_zero.blueprint.replica(name.name.clone()).pod;
                let model = Tenant { workload: name.clone(), ..Tenant::new(world, &pod, None) };
                copies.extend((0..peak).map(|number| model.copy(number)));
            }
        }
    }
    copies
}

fn surroundings(cluster: &Cluster) -> Fork {
    let mut empty = cluster.fork().without_nodes_and_pods().into_cluster();
    // A volume that has yet to be made is not tied to the node that was chosen for it.
    for claim in cluster.all::<PersistentVolumeClaim>().filter(|claim| !claim.is_bound()) {
        let mut claim = PersistentVolumeClaim::clone(claim);
        claim.meta.annotations.remove(SELECTED_NODE);
        empty.apply(claim);
    }
    // A claim for extended resources goes on holding its devices, but its pod gets a new one wherever it is placed.
    for claim in cluster.all::<ResourceClaim>().filter(|claim| made_for(claim).is_some()) {
        let mut claim = ResourceClaim::clone(claim);
        claim.meta.owner_references = Default::default();
        empty.apply(claim);
    }
    empty.fork()
}

/// A pod that runs tells more than the template: it has its injected sidecars, and its new size.
fn daemon_sets(world: &World, nodes: &[CurrentNode]) -> Vec<(Workload, Arc<Pod>)> {
    let mut largest = BTreeMap::<WorkloadName, &Arc<Pod>>::new();
    let size = |pod: &Pod| Some(pod.spec.requests()).map(|requests| (requests.cpu, requests.memory));
    for pod in nodes.iter().flat_map(|node| &node.tied_pods) {
        let known = largest.entry(WorkloadName::of(pod)).or_insert(pod);
        if size(pod) > size(known) {
            *known = pod;
        }
    }
    let with_pod = |set: &Workload| {
        let running = largest.get(&set.name()).map(|&pod| pod.clone());
        (set.clone(), running.unwrap_or_else(|| set.blueprint.replica(set.meta.name.clone()).pod))
    };
    let is_daemon_set = |own: &&Workload| own.kind == WorkloadKind::DaemonSet && !own.meta.is_terminating();
    world.workloads.iter().filter(is_daemon_set).map(with_pod).collect()
}
