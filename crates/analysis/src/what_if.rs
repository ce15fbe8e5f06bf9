//! Changes to try on a cluster before asking about it, and the names by which people point at things.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use saihai_engine::{Cluster, NodeId};
use saihai_manifests::{Dump, MAX_PODS, Replica, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{
    CsiNode, Effect, HOSTNAME_LABEL, Key, Kind, Node, Operator, Pod, Requirement, ResourceSlice, Selector, Taint, Text,
    is_label_value,
};

use crate::placing::is_tied_to_node;
use crate::{Error, EvictionReason, Result, World, abridged};

const MAX_ADDED_NODES: usize = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct WhatIf {
    pub scale: Vec<Scale>,
    /// How many, and like which node.
    pub add_nodes: Option<(usize, Text)>,
    pub remove_nodes: Vec<NodeQuery>,
    pub cordon: Vec<NodeQuery>,
    pub taints: Vec<(NodeQuery, Taint)>,
}

/// `web`, `shop/web`, `deployment/web` or `shop/deployment/web`.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// `None` for any, as long as only one has the name.
    pub namespace: Option<Text>,
    /// `None` for a pod.
    pub kind: Option<WorkloadKind>,
    pub name: Text,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let kind = |word: &str| if matches!(word, "pod" | "pods" | "po") { Ok(None) } else { word.parse().map(Some) };
        let (namespace, kind, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [name] => (None, None, name),
            [first, name] => kind(first).map_or((Some(first), None, name), |kind| (None, kind, name)),
            [namespace, word, name] => (Some(namespace), kind(word)?, name),
            _ => return Err("expected NAME, NAMESPACE/NAME, KIND/NAME or NAMESPACE/KIND/NAME".into()),
        };
        Ok(Self { namespace: namespace.map(Text::from), kind, name: name.into() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.kind.map_or("Pod", WorkloadKind::name),
            Key::new(self.namespace.clone().unwrap_or_default(), self.name.clone())
        )
    }
}

impl Target {
    /// With `namespace`, unless it names its own.
    pub fn within(mut self, namespace: Option<&str>) -> Self {
        self.namespace = self.namespace.or(namespace.map(Text::from));
        self
    }

    pub(crate) fn matches(&self, namespace: &str, name: &str) -> bool {
        self.name == name && self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    pub(crate) fn not_found(&self) -> Error {
        Error(format!("the input has no {self}"))
    }

    pub(crate) fn only_one_namespace<'a>(&self, namespaces: impl Iterator<Item = &'a Text>) -> Result<()> {
        match Vec::from_iter(BTreeSet::from_iter(namespaces))[..] {
            [] | [_] => Ok(()),
            ref several => {
                Err(Error(format!("there is a {self} in each of {}; choose one with -n", abridged(several, 5))))
            }
        }
    }

    pub(crate) fn find_in(&self, workloads: &[Workload]) -> Result<Option<usize>> {
        let is_meant = |w: &&Workload| Some(w.kind) == self.kind && self.matches(&w.meta.namespace, &w.meta.name);
        self.only_one_namespace(workloads.iter().filter(is_meant).map(|workload| &workload.meta.namespace))?;
        Ok(workloads.iter().position(|workload| is_meant(&workload)))
    }
}

/// `deployment/web=50`.
#[derive(Clone, Debug)]
pub struct Scale(pub Target, pub usize);

impl FromStr for Scale {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (target, count) = text.rsplit_once('=').ok_or("expected KIND/NAME=REPLICAS, such as deployment/web=50")?;
        let count = count
            .parse()
            .ok()
            .filter(|count| *count <= MAX_PODS)
            .ok_or(format!("the replicas must be from 0 to {MAX_PODS}"))?;
        match target.parse()? {
            Target { kind: None | Some(WorkloadKind::DaemonSet), .. } => {
                Err("name a workload that has replicas, such as deployment/web".into())
            }
            target => Ok(Self(target, count)),
        }
    }
}

impl Scale {
    pub(crate) fn apply(&self, dump: &mut Dump) -> Result<()> {
        let place = self.0.find_in(&dump.workloads)?.ok_or_else(|| self.0.not_found())?;
        (dump.workloads[place].replicas, dump.workloads[place].is_rescaled) = (self.1, true);
        Ok(())
    }
}

/// A node's name, or a label selector as kubectl takes them.
#[derive(Clone, Debug)]
pub struct NodeQuery {
    text: String,
    selector: Selector,
}

impl FromStr for NodeQuery {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let mut depth = 0;
        let is_separator = |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        let requirements: Option<Vec<Requirement>> =
            text.split(is_separator).map(|part| parse_requirement(part.trim())).collect();
        let requirements =
            requirements.ok_or("expected a node's name, or a selector such as pool=spot or 'zone in (a,b)'")?;
        Ok(Self { text: text.into(), selector: Selector::default().and(requirements) })
    }
}

fn parse_requirement(text: &str) -> Option<Requirement> {
    let listed = |word: &str, operator| {
        let (key, list) = text.split_once(word)?;
        Some((key, operator, list.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').collect()))
    };
    let single = |sign: &str, operator| text.split_once(sign).map(|(key, value)| (key, operator, vec![value]));
    let (key, operator, values): (&str, Operator, Vec<&str>) = (listed(" notin", Operator::NotIn)
        .or_else(|| listed(" in", Operator::In)))
    .or_else(|| {
        single("!=", Operator::NotIn).or_else(|| single("==", Operator::In)).or_else(|| single("=", Operator::In))
    })
    .unwrap_or_else(|| {
        text.strip_prefix('!').map_or((text, Operator::Exists, vec![]), |key| (key, Operator::DoesNotExist, vec![]))
    });
    let requirement =
        Requirement { key: key.trim().into(), operator, values: values.into_iter().map(|v| v.trim().into()).collect() };
    (!requirement.key.is_empty() && !requirement.key.contains([' ', '(', ')']) && requirement.is_valid())
        .then_some(requirement)
}

impl NodeQuery {
    /// At least one node.
    pub fn find(&self, cluster: &Cluster) -> Result<Vec<NodeId>> {
        let selected = || {
            cluster
                .nodes()
                .filter(|(_, info)| self.selector.matches(&info.node.meta.labels))
                .map(|(id, _)| id)
                .collect()
        };
        let nodes: Vec<NodeId> = cluster.node_id(&self.text).map_or_else(selected, |id| vec![id]);
        if nodes.is_empty() {
            Err(Error(format!("no node has the name or the labels {:?}", self.text)))
        } else {
            Ok(nodes)
        }
    }
}

/// Reads `NODE=key=value:Effect`, where the value may be left out.
pub fn parse_taint(text: &str) -> std::result::Result<(NodeQuery, Taint), String> {
    let form = "expected NODE=key=value:Effect, such as node-1=maintenance=true:NoExecute";
    let (node, (pair, effect)) =
        text.split_once('=').and_then(|(node, taint)| Some((node, taint.rsplit_once(':')?))).ok_or(form)?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
    let effect = effects
        .into_iter()
        .find(|known| known.as_str() == effect)
        .ok_or("the effect must be NoSchedule, PreferNoSchedule or NoExecute")?;
    if key.is_empty() || !is_label_value(value) {
        return Err(form.into());
    }
    Ok((node.parse()?, Taint { key: key.into(), value: value.into(), effect }))
}

impl WhatIf {
    pub(crate) fn apply(&self, world: &mut World) -> Result<()> {
        if let Some((count, like)) = &self.add_nodes {
            if *count > MAX_ADDED_NODES {
                return Err(Error(format!("at most {MAX_ADDED_NODES} nodes can be added")));
            }
            let model = world.node_model(like)?;
            let daemons: Vec<Arc<Pod>> = (1..=*count).flat_map(|number| world.add_node(&model, number)).collect();
            world.pending.splice(0..0, daemons);
        }
        for query in &self.cordon {
            query
                .find(world.cluster())?
                .into_iter()
                .for_each(|node| world.edit_node(node, |node| node.unschedulable = true));
        }
        for (query, taint) in &self.taints {
            for node in query.find(world.cluster())? {
                world.edit_node(node, |node| {
                    node.taints.retain(|old| (&old.key, old.effect) != (&taint.key, taint.effect));
                    node.taints.push(taint.clone());
                });
            }
        }
        let doomed = self.remove_nodes.iter().map(|query| query.find(world.cluster())).collect::<Result<Vec<_>>>()?;
        for node in BTreeSet::from_iter(doomed.concat()) {
            let info = world.cluster().node(node);
            let (key, pods): (Key, Vec<Arc<Pod>>) = (info.node.meta.key(), info.pods().cloned().collect());
            pods.iter().for_each(|pod| world.evict_and_requeue(pod, EvictionReason::NodeRemoved, 0));
            world.pending.retain(|pod| !is_tied_to_node(pod) || !names_node(pod, &key.name));
            world.scheduler.cluster.remove(Kind::Node, &key);
        }
        Ok(())
    }
}

fn names_node(pod: &Pod, node: &Text) -> bool {
    let terms = pod.spec.affinity.node_affinity.required.iter().flat_map(|required| &required.terms);
    terms.flat_map(|term| &term.match_fields).any(|field| field.values.contains(node))
}

/// A node to copy, with what belongs to it.
pub(crate) struct NodeModel {
    node: Arc<Node>,
    slices: Vec<Arc<ResourceSlice>>,
    daemons: Vec<(Text, saihai_manifests::Blueprint)>,
}

impl World {
    pub(crate) fn edit_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let mut node = Node::clone(&self.cluster().node(id).node);
        change(&mut node);
        self.scheduler.cluster.apply(node);
    }

    pub(crate) fn node_model(&self, name: &str) -> Result<NodeModel> {
        let info = self.cluster().node_named(name).ok_or_else(|| Error(format!("the input has no node {name:?}")))?;
        let mut node = Node { unschedulable: false, ready: Some(true), ..Node::clone(&info.node) };
        // These tell of the old node's state, not of its kind.
        node.taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        let sets = || self.workloads.iter().filter(|workload| workload.kind == WorkloadKind::DaemonSet);
        let of_sets = sets().filter(|set| set.runs_on(&node)).map(|set| (set.meta.name.clone(), set.blueprint.clone()));
        // A dump without DaemonSets still shows their pods.
        let is_unlisted = |owner: &WorkloadName| owner.kind == "DaemonSet" && sets().all(|set| set.name() != *owner);
        let of_pods = info
            .pods()
            .filter(|pod| is_unlisted(&WorkloadName::of(pod)))
            .map(|pod| (WorkloadName::of(pod).name, self.blueprint_like(pod)));
        let slices =
            self.cluster().all::<ResourceSlice>().filter(|slice| slice.spec.node_name == name).cloned().collect();
        Ok(NodeModel { daemons: of_sets.chain(of_pods).collect(), slices, node: Arc::new(node) })
    }

    /// Adds an empty node like the model, and returns the DaemonSet pods that come with it.
    pub(crate) fn add_node(&mut self, model: &NodeModel, number: usize) -> Vec<Arc<Pod>> {
        let original = &model.node.meta.name;
        let mut name: Text = format!("{original}-new-{number}").into();
        while self.cluster().node_id(&name).is_some() {
            name = format!("{name}x").into();
        }
        let mut node = Node::clone(&model.node);
        node.meta.name = name.clone();
        let is_own = |key: &Text, value: &Text| key == HOSTNAME_LABEL || value == original;
        node.meta.labels = model
            .node
            .meta
            .labels
            .iter()
            .map(|(k, v)| (k.clone(), if is_own(k, v) { &name } else { v }.clone()))
            .collect();
        let cluster = &mut self.scheduler.cluster;
        if let Some(mut limits) = cluster.named::<CsiNode>(original).map(|limits| CsiNode::clone(limits)) {
            limits.meta.name = name.clone();
            cluster.apply(limits);
        }
        for mut slice in model.slices.iter().map(|slice| ResourceSlice::clone(slice)) {
            slice.meta.name = format!("{}-{name}", slice.meta.name).into();
            slice.spec.pool.name = format!("{}-{name}", slice.spec.pool.name).into();
            slice.spec.node_name = name.clone();
            cluster.apply(slice);
        }
        cluster.apply(node);
        model
            .daemons
            .iter()
            .map(|(set, blueprint)| self.admit_replica(blueprint.daemon(format!("{set}-{name}"), &name)))
            .collect()
    }

    /// Makes a replica's claims, and returns its pod.
    pub(crate) fn admit_replica(&mut self, Replica { pod, claims }: Replica) -> Arc<Pod> {
        for claim in claims {
            let outlives_pods = claim.meta().controller().is_none();
            if !(outlives_pods && self.cluster().object(claim.kind(), &claim.meta().key()).is_some()) {
                self.scheduler.cluster.apply(claim);
            }
        }
        pod
    }

    pub(crate) fn evict_and_requeue(&mut self, pod: &Pod, reason: EvictionReason, after_seconds: i64) {
        let (eviction, successor) = self.evict(pod, reason, after_seconds);
        self.evicted.push(eviction);
        self.pending.extend(successor);
    }
}
