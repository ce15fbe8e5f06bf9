//! Changes to try on a cluster before asking about it, and the names by which people point at things.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use saihai_engine::{Cluster, NodeId};
use saihai_manifests::{Dump, MAX_PODS, Workload, WorkloadKind, WorkloadName};
use saihai_objects::{Effect, Key, Kind, Node, Pod, Selector, Taint, Text, is_label_value};

use crate::control_plane::ZoneHealth;
use crate::placing::is_tied_to_node;
use crate::{Error, EvictionReason, Result, SyntaxError, Warning, World};

pub(crate) const MAX_ADDED_NODES: usize = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct WhatIf {
    pub peak: Option<Peak>,
    pub scale: Vec<Scale>,
    /// How many, and like which node.
    pub add_nodes: Vec<(usize, Text)>,
    pub fail: Vec<NodeQuery>,
    pub remove_nodes: Vec<NodeQuery>,
    pub cordon: Vec<NodeQuery>,
    pub taints: Vec<Tainting>,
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
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let kind = |word: &str| if matches!(word, "pod" | "pods" | "po") { Ok(None) } else { word.parse().map(Some) };
        let (namespace, kind, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [name] => (None, None, name),
            [first, name] => kind(first).map_or((Some(first), None, name), |kind| (None, kind, name)),
            [namespace, word, name] => (Some(namespace), kind(word)?, name),
            _ => return Err(SyntaxError::Target),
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

    pub fn matches(&self, namespace: &str, name: &str) -> bool {
        self.name == name && self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// Whether it names the pod, or the pod's workload.
    pub(crate) fn means(&self, pod: &Pod) -> bool {
        let Some(kind) = self.kind else { return self.matches(&pod.meta.namespace, &pod.meta.name) };
        let is_owner = |own_kind: &str, name: &str| own_kind == kind.name() && self.matches(&pod.meta.namespace, name);
        let owner = WorkloadName::of(pod);
        is_owner(&owner.kind, &owner.name)
            || pod.meta.controller().is_some_and(|direct| is_owner(&direct.kind, &direct.name))
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::TargetNotFound(self.clone())
    }

    pub(crate) fn only_one_namespace<'a>(&self, namespaces: impl Iterator<Item = &'a Text>) -> Result<()> {
        let namespaces: Vec<Text> = BTreeSet::from_iter(namespaces).into_iter().cloned().collect();
        if namespaces.len() > 1 { Err(Error::AmbiguousTarget { target: self.clone(), namespaces }) } else { Ok(()) }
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
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let (target, count) = text.rsplit_once('=').ok_or(SyntaxError::Scale)?;
        let count = count.parse().ok().filter(|count| *count <= MAX_PODS).ok_or(SyntaxError::Replicas)?;
        match target.parse()? {
            Target { kind: None | Some(WorkloadKind::DaemonSet), .. } => Err(SyntaxError::NotScalable),
            target => Ok(Self(target, count)),
        }
    }
}

impl Scale {
    pub(crate) fn apply(&self, dump: &mut Dump) -> Result<()> {
        let place = self.0.find_in(&dump.workloads)?.ok_or_else(|| self.0.not_found())?;
        dump.workloads[place].rescale(self.1);
        Ok(())
    }
}

/// How far the HorizontalPodAutoscalers have scaled their workloads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peak {
    Max,
    /// Times the replicas of today, within each autoscaler's bounds.
    Factor(f64),
}

impl FromStr for Peak {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let factor = text.trim_end_matches('x').parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0);
        factor.map(Self::Factor).or((text == "max").then_some(Self::Max)).ok_or(SyntaxError::Peak)
    }
}

impl Peak {
    /// Returns how many workloads have an autoscaler that acts.
    pub(crate) fn apply(self, dump: &mut Dump) -> usize {
        let autoscalers =
            foldhash::HashMap::from_iter(dump.autoscalers.horizontal.iter().map(|own| (&own.workload, own)));
        let mut count = 0;
        for workload in &mut dump.workloads {
            let Some(autoscaler) = autoscalers.get(&workload.name()) else { continue };
            // Only KEDA wakes a workload of no replicas.
            if workload.replicas > 0 || autoscaler.is_keda || autoscaler.made_by.is_some() {
                let wanted = match self {
                    Self::Max => usize::MAX,
                    // 1.1 times 50 is a little over 55 in binary.
                    Self::Factor(factor) => (workload.replicas as f64 * factor - 1e-9).ceil() as usize,
                };
                workload.rescale(wanted.max(autoscaler.min_replicas).min(autoscaler.max_replicas).min(MAX_PODS + 1));
                count += 1;
            }
        }
        count
    }
}

/// A node's name, or a label selector as kubectl takes them.
#[derive(Clone, Debug)]
pub struct NodeQuery {
    text: String,
    selector: Selector,
}

impl FromStr for NodeQuery {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Ok(Self { text: text.into(), selector: text.parse().map_err(|_| SyntaxError::NodeQuery)? })
    }
}

impl fmt::Display for NodeQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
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
        if nodes.is_empty() { Err(Error::NoNodeSelected(self.text.clone())) } else { Ok(nodes) }
    }
}

/// `NODES=key=value:Effect`, where the value may be left out.
///
/// `pool=spot=old:NoSchedule` can be read in two ways. It has those that parse, the one with the longer selector first.
#[derive(Clone, Debug)]
pub struct Tainting(Vec<(NodeQuery, Taint)>);

impl FromStr for Tainting {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let (rest, effect) = text.rsplit_once(':').filter(|(rest, _)| rest.contains('=')).ok_or(SyntaxError::Taint)?;
        let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
        let effect = effects.into_iter().find(|known| known.as_str() == effect).ok_or(SyntaxError::Effect)?;
        let reading = |(end_of_nodes, _)| {
            let pair: &str = &rest[end_of_nodes + 1..];
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let nodes = rest[..end_of_nodes].parse().ok().filter(|_| !key.is_empty() && is_label_value(value))?;
            Some((nodes, Taint { key: key.into(), value: value.into(), effect }))
        };
        let readings = Vec::from_iter(rest.rmatch_indices('=').take(2).filter_map(reading));
        if readings.is_empty() { Err(SyntaxError::Taint) } else { Ok(Self(readings)) }
    }
}

impl Tainting {
    /// By the first reading that selects any node.
    fn find(&self, world: &mut World) -> Result<(Vec<NodeId>, &Taint)> {
        let readings = self.0.iter().map(|(query, taint)| Ok((query, query.find(world.cluster())?, taint)));
        let (query, nodes, taint) = readings
            .reduce(|first: Result<_>, second| first.or(second))
            .ok_or_else(|| Error::NoNodeSelected(String::new()))??;
        // A typo in the value of `pool=spot=old:NoSchedule` leaves a selector that may pick every node.
        let longest = &self.0[0].0;
        if longest.text != query.text && world.cluster().node_id(&query.text).is_none() {
            let (unmatched, taint, label) = (longest.to_string(), taint.to_string(), query.to_string());
            world.warn(Warning::TaintOfAllWithLabel { unmatched, taint, label });
        }
        Ok((nodes, taint))
    }
}

impl WhatIf {
    pub(crate) fn apply(&self, world: &mut World) -> Result<()> {
        if self.add_nodes.iter().map(|(count, _)| *count).fold(0, usize::saturating_add) > MAX_ADDED_NODES {
            return Err(Error::TooManyNodes);
        }
        for (count, like) in &self.add_nodes {
            let model = world.node_model(like)?;
            let waiting = world.pending.len();
            for number in 1..=*count {
                let name = world.add_node(&model, number);
                world.added_nodes.insert(name);
            }
            // DaemonSet pods start with their node, before anything else can take their room.
            world.sync_controllers();
            let daemons = world.pending.len().saturating_sub(waiting);
            world.pending.rotate_right(daemons);
        }
        for query in &self.cordon {
            query
                .find(world.cluster())?
                .into_iter()
                .for_each(|node| world.edit_node(node, |node| node.unschedulable = true));
        }
        for tainting in &self.taints {
            let (nodes, taint) = tainting.find(world)?;
            for node in nodes {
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
            let daemons = world.pending.iter().filter(|pod| is_tied_to_node(pod) && names_node(pod, &key.name));
            for daemon in Vec::from_iter(daemons.cloned()) {
                world.withdraw(&daemon);
            }
            for pod in pods {
                world.evict(&pod, EvictionReason::NodeRemoved, 0);
            }
            world.scheduler.cluster.remove(Kind::Node, &key);
        }
        let failed = self.fail.iter().map(|query| query.find(world.cluster())).collect::<Result<Vec<_>>>()?;
        if !failed.is_empty() {
            let halts = world.fail_nodes(&Vec::from_iter(BTreeSet::from_iter(failed.concat())), &ZoneHealth::of(world));
            world.warnings.extend(halts.into_iter().map(Warning::EvictionsHalted));
        }
        if !(self.taints.is_empty() && self.remove_nodes.is_empty() && self.fail.is_empty()) {
            world.plane.note_nodes_changed();
            world.sync_controllers();
        }
        Ok(())
    }
}

impl World {
    pub(crate) fn edit_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let mut node = Node::clone(&self.cluster().node(id).node);
        change(&mut node);
        self.scheduler.cluster.apply(node);
    }
}

pub(crate) fn names_node(pod: &Pod, node: &Text) -> bool {
    let terms = pod.spec.affinity.node_affinity.required.iter().flat_map(|required| &required.terms);
    terms.flat_map(|term| &term.match_fields).any(|field| field.values.contains(node))
}

#[cfg(test)]
mod tests {
    use saihai_testbed::node;
    use serde_json::json;

    use super::*;
    use crate::testing::{template, workload, world_with};

    #[test]
    fn a_taint_takes_a_name_or_a_selector() {
        let nodes = [node("a").label("pool", "spot").build(), node("b").label("pool", "main").build()];
        let taints = |text: &str| {
            let world = world_with(&nodes, &WhatIf { taints: vec![text.parse().unwrap()], ..WhatIf::default() });
            Vec::from_iter(world.cluster().nodes().map(|(_, info)| saihai_engine::join(&info.node.taints))).join(";")
        };
        assert_eq!(taints("a=old=yes:NoSchedule"), "old=yes:NoSchedule;");
        assert_eq!(taints("b=old:NoExecute"), ";old:NoExecute");
        assert_eq!(taints("pool=spot=old:NoSchedule"), "old:NoSchedule;");
        assert_eq!(taints("pool!=spot=old=yes:NoSchedule"), ";old=yes:NoSchedule");
        assert_eq!(taints("pool in (spot,main)=old=yes:NoSchedule"), "old=yes:NoSchedule;old=yes:NoSchedule");
        assert_eq!(taints("pool=old=yes:NoSchedule"), "old=yes:NoSchedule;old=yes:NoSchedule");
    }

    #[test]
    fn a_peak_stays_within_the_autoscalers_bounds() {
        let spec =
            json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 20, "maxReplicas": 80});
        let objects = [
            workload("Deployment", &template("web", "1"), json!({"replicas": 50})),
            json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}),
        ];
        let replicas = |peak: &str| {
            world_with(&objects, &WhatIf { peak: Some(peak.parse().unwrap()), ..WhatIf::default() }).pending.len()
        };
        assert_eq!(["max", "1.1", "1.5x", "9", "0.1"].map(replicas), [80, 55, 75, 80, 20]);
        assert_eq!(["0", "-1", "inf", "most"].map(str::parse::<Peak>), [const { Err(SyntaxError::Peak) }; 4]);
    }
}
