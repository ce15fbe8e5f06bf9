//! PodTopologySpread: keeps matching pods even across the values of a node label.
//!
//! Must equal `podtopologyspread/{plugin,common}.go`.

mod filter;
mod owners;
mod score;

use saihai_objects::{
    HOSTNAME_LABEL, InclusionPolicy, Operator, Requirement, Selector, Shared, SpreadConstraint, Toleration,
    WhenUnsatisfiable, ZONE_LABEL,
};

pub use self::owners::Services;
use self::owners::default_selector;
use super::node_affinity::RequiredNodeAffinity;
use super::prelude::*;
use super::taint_toleration::{outline_of_tolerations, tolerations_of, untolerated_hard_taints};
use crate::cluster::{Namespaces, PodMatcher, TallyId};

pub const REGISTRATION: Registration =
    Registration::upstream("PodTopologySpread", FILTERS_AND_SCORES, build).with_default_weight(2);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PodTopologySpread {
    default_constraints: Vec<SpreadConstraint>,
    defaulting_type: Defaulting,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Defaulting {
    #[default]
    System,
    List,
}

fn build(args: &Value, _: Features) -> Built {
    let mut plugin: PodTopologySpread = arguments(args)?;
    let constraints = &plugin.default_constraints;
    for (index, constraint) in constraints.iter().enumerate() {
        let field = |name: &str| format!("defaultConstraints[{index}].{name}");
        let SpreadConstraint { topology_key: key, when_unsatisfiable: when, .. } = constraint;
        let is_new = constraints[..index].iter().all(|c| (&c.topology_key, &c.when_unsatisfiable) != (key, when));
        let says_when = args["defaultConstraints"][index].get("whenUnsatisfiable").is_some();
        require(constraint.max_skew > 0, field("maxSkew"), "must be above 0")?;
        require(!key.is_empty(), field("topologyKey"), "is required")?;
        require(says_when, field("whenUnsatisfiable"), "is required")?;
        require(is_new, field("topologyKey"), "is listed twice with the same whenUnsatisfiable")?;
        require(
            constraint.label_selector.is_none(),
            field("labelSelector"),
            "is worked out for each pod; leave it out",
        )?;
    }
    if plugin.defaulting_type == Defaulting::System {
        require(constraints.is_empty(), "defaultingType", "must be List when there are defaultConstraints")?;
        let soft = |(key, max_skew): (&str, i32)| SpreadConstraint {
            topology_key: key.into(),
            max_skew,
            when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
            ..SpreadConstraint::default()
        };
        plugin.default_constraints = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)].map(soft).into();
    }
    Ok(Box::new(plugin))
}

/// A constraint with the selector that applies, which is `None` if it matches no pod.
type ResolvedConstraint<'a> = (&'a SpreadConstraint, Option<Selector>);

/// The constraint's selector, with the pod's values for its `matchLabelKeys`.
pub fn selector_of(constraint: &SpreadConstraint, pod: &Pod, features: Features) -> Option<Selector> {
    if !features.has(Gate::MatchLabelKeysInPodTopologySpread) {
        return constraint.label_selector.clone();
    }
    let own_value = |key: &Text| Some(Requirement::equals(key.clone(), pod.meta.labels.get(key)?.clone()));
    Some(constraint.label_selector.clone()?.and(constraint.match_label_keys.iter().filter_map(own_value)))
}

impl PodTopologySpread {
    fn constraints<'a>(
        &'a self,
        pod: &'a Pod,
        when: WhenUnsatisfiable,
        cluster: &mut Cluster,
    ) -> Vec<ResolvedConstraint<'a>> {
        let of_kind = |all: &'a [SpreadConstraint]| all.iter().filter(move |c| c.when_unsatisfiable == when);
        if !pod.spec.topology_spread_constraints.is_empty() {
            return of_kind(&pod.spec.topology_spread_constraints)
                .map(|c| (c, selector_of(c, pod, cluster.features())))
                .collect();
        }
        let selector = of_kind(&self.default_constraints).next().map(|_| default_selector(pod, cluster));
        let Some(selector) = selector.filter(|selector| !selector.is_empty()) else { return Vec::new() };
        of_kind(&self.default_constraints).map(|constraint| (constraint, Some(selector.clone()))).collect()
    }
}

/// Whether a node's pods count towards a constraint.
#[derive(PartialEq, Eq, Hash)]
struct NodeInclusion {
    other_keys: Vec<Text>,
    node_affinity: Option<RequiredNodeAffinity>,
    tolerations: Option<Vec<Toleration>>,
}

impl Measure for NodeInclusion {
    fn of(&self, node: &Node) -> u32 {
        (self.other_keys.iter().all(|key| node.meta.labels.contains_key(key))
            && self.node_affinity.as_ref().is_none_or(|node_affinity| node_affinity.matches(node))
            && self
                .tolerations
                .as_ref()
                .is_none_or(|tolerations| untolerated_hard_taints(node, tolerations).next().is_none()))
        .into()
    }

    fn outline(&self, cluster: &mut Cluster) -> Option<Outline> {
        let mut outline = match &self.tolerations {
            Some(tolerations) => outline_of_tolerations(tolerations, cluster)?,
            None => Outline::default(),
        };
        let exists = |key: &Text| Requirement { key: key.clone(), operator: Operator::Exists, values: Vec::new() };
        outline.sets.push(cluster.nodes_labelled(&Vec::from_iter(self.other_keys.iter().map(exists))));
        outline.sets.extend(self.node_affinity.as_ref().map(|affinity| affinity.nodes(cluster)));
        Some(outline)
    }
}

/// The tally behind a constraint. A node feeds it only if it has the labels of all of `siblings`.
fn tally(
    pod: &Pod,
    (constraint, selector): &ResolvedConstraint<'_>,
    siblings: &[ResolvedConstraint<'_>],
    cluster: &mut Cluster,
) -> TallyId {
    let key = &constraint.topology_key;
    let inclusion = NodeInclusion {
        other_keys: siblings.iter().map(|(c, _)| &c.topology_key).filter(|other| *other != key).cloned().collect(),
        node_affinity: RequiredNodeAffinity::of_pod(&pod.spec)
            .filter(|_| constraint.node_affinity_policy != Some(InclusionPolicy::Ignore)),
        tolerations: (constraint.node_taints_policy == Some(InclusionPolicy::Honor))
            .then(|| tolerations_of(pod, cluster).collect()),
    };
    let excludes_nodes =
        !inclusion.other_keys.is_empty() || inclusion.node_affinity.is_some() || inclusion.tolerations.is_some();
    let eligible = excludes_nodes.then(|| cluster.column(inclusion));
    cluster.tally_of(matcher(pod, selector.as_ref()), key, eligible)
}

/// As upstream, an empty selector counts no pod.
pub fn matcher(pod: &Pod, selector: Option<&Selector>) -> Shared<PodMatcher> {
    let selector = selector.cloned().unwrap_or_default();
    let namespaces = if selector.is_empty() { Namespaces::default() } else { Namespaces::only(&pod.meta.namespace) };
    Shared::new(PodMatcher { namespaces: Some(namespaces), selector, skips_terminating: true })
}

impl Plugin for PodTopologySpread {
    fn sign(&self, pod: &Pod, _: &Cluster, signature: &mut Signature) {
        signature.add_namespace(pod);
        signature.add_labels(&pod.meta.labels);
        signature.add_controller(pod);
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        let constraints = self.constraints(&pod.pod, WhenUnsatisfiable::DoNotSchedule, cluster);
        for constraint in &constraints {
            let tally = tally(&pod.pod, constraint, &constraints, cluster);
            rules.filter(filter::WithinSkew::new(&pod.pod, constraint, tally, cluster));
        }
        Ok(())
    }

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        let constraints = self.constraints(&pod.pod, WhenUnsatisfiable::ScheduleAnyway, cluster);
        if !constraints.is_empty() {
            let has_own = !pod.pod.spec.topology_spread_constraints.is_empty();
            let needs_all_keys = has_own || self.defaulting_type == Defaulting::List;
            rules.score(score::SpreadScorer::new(&pod.pod, &constraints, needs_all_keys, cluster));
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        let owners = [Kind::Service, Kind::ReplicationController, Kind::ReplicaSet, Kind::StatefulSet];
        Changes::NODE | Changes::POD | Changes::to_any(&owners)
    }

    fn may_help(&self, pod: &Pod, change: &Change<'_>, _: &Cluster) -> bool {
        let own = &pod.spec.topology_spread_constraints;
        let is_counted = |other: &Pod| {
            let selects =
                |c: &SpreadConstraint| c.label_selector.as_ref().is_some_and(|s| s.matches(&other.meta.labels));
            other.meta.namespace == pod.meta.namespace && (own.is_empty() || own.iter().any(selects))
        };
        match change {
            Change::Node(..) => true,
            Change::Pod(..) => change.is_of_pod_that(is_counted),
            Change::Other(_) => own.is_empty(),
        }
    }
}

#[cfg(test)]
mod tests;
