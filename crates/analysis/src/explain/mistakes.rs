//! What is wrong with the pod itself, where kube-scheduler says only that nodes don't match or claims are unbound.

use std::fmt;

use saihai_engine::{Cluster, Gate};
use saihai_objects::{
    DeviceClass, Key, Labels, Operator, PersistentVolume, PersistentVolumeClaim, Pod, Requirement, Selector,
    StorageClass, Text, WhenUnsatisfiable,
};

use super::typos::{Correction, Field, near};
use crate::abridged;

/// A name such as `node-17` is one typo from dozens.
const MAX_NEAR_NAMES: usize = 3;

const COMPARISONS: Gate = Gate::TaintTolerationComparisonOperators;
const EXTENDED: Gate = Gate::DraExtendedResource;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mistake {
    /// The pod names something that is not there. `near` has the real names that are one typo away.
    Unknown { field: Field, wrong: Text, near: Vec<Text> },
    /// A `Gt` or `Lt` that kube-scheduler can't parse.
    BadBound(Requirement),
    /// A `Gt` or `Lt` on a label that is an integer on no node.
    LabelIsNoInteger { key: Text, example: Text },
    /// A claim that must be bound before its pod is scheduled.
    UnboundClaim { claim: Key, class: Text, volume: Text },
    /// A `Gt` or `Lt` toleration that would match a taint with this key, were its gate on.
    ComparesWithoutGate { key: Text },
    /// An extended resource that no node has, and that a DeviceClass would provide, were its gate on.
    ClassWithoutGate { resource: Text, class: Text },
}

impl Mistake {
    /// Whether it makes this plugin reject the pod.
    pub fn is_behind(&self, plugin: &str) -> bool {
        let field = match self {
            Self::Unknown { field, .. } => field,
            Self::BadBound(_) | Self::LabelIsNoInteger { .. } => return plugin == "NodeAffinity",
            Self::UnboundClaim { .. } => return plugin == "VolumeBinding",
            Self::ComparesWithoutGate { .. } => return plugin == "TaintToleration",
            Self::ClassWithoutGate { .. } => return plugin == "NodeResourcesFit",
        };
        match field {
            Field::NodeLabelKey | Field::NodeLabelValue { .. } | Field::Bound { .. } => plugin == "NodeAffinity",
            Field::PodLabelValue { .. } => plugin == "InterPodAffinity",
            Field::SpreadKey => plugin == "PodTopologySpread",
            // Whichever of the volume plugins runs first misses the claim.
            Field::ClaimName | Field::StorageClass { .. } => plugin.contains("Volume"),
        }
    }

    pub fn corrections(&self) -> Vec<Correction> {
        match self {
            Self::Unknown { field, wrong, near } => {
                let to = |right: &Text| Correction { field: field.clone(), wrong: wrong.clone(), right: right.clone() };
                near.iter().take(MAX_NEAR_NAMES).map(to).collect()
            }
            Self::BadBound(requirement) => Vec::from_iter(rounded_bound(requirement)),
            _ => Vec::new(),
        }
    }
}

/// The integer bound that lets the same integers through.
fn rounded_bound(requirement: &Requirement) -> Option<Correction> {
    let wrong = requirement.values.first()?.clone();
    let bound: f64 = wrong.parse().ok().filter(|bound: &f64| bound.is_finite() && *bound >= 0.0)?;
    let rounded = if requirement.operator == Operator::Gt { bound.floor() } else { bound.ceil() };
    Some(Correction { field: Field::Bound { key: requirement.key.clone() }, wrong, right: rounded.to_string().into() })
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown { field, wrong, near } => {
                match field {
                    Field::NodeLabelKey | Field::SpreadKey => write!(f, "no node has the label {wrong}"),
                    Field::NodeLabelValue { key } | Field::Bound { key } => write!(f, "no node has {key}={wrong}"),
                    Field::PodLabelValue { key } => write!(f, "no pod has {key}={wrong}"),
                    Field::ClaimName => write!(f, "its claim {wrong} was not found"),
                    Field::StorageClass { claim } => {
                        write!(f, "the StorageClass {wrong} of its claim {claim} was not found")
                    }
                }?;
                if near.is_empty() { Ok(()) } else { write!(f, " (one typo from {})", abridged(near, MAX_NEAR_NAMES)) }
            }
            Self::BadBound(requirement) => {
                let bound = requirement.values.join(",");
                let problem = if bound.parse::<i64>().is_ok() { "has a sign" } else { "is not an integer" };
                write!(f, "the node affinity term with {requirement} matches no node, because {bound} {problem}")
            }
            Self::LabelIsNoInteger { key, example } => {
                write!(f, "Gt and Lt compare integers, and no node's {key} is one (such as {example})")
            }
            Self::ComparesWithoutGate { key } => {
                write!(f, "its toleration for {key} counts only with the gate {}", COMPARISONS.name())
            }
            Self::ClassWithoutGate { resource, class } => {
                write!(f, "the DeviceClass {class} provides {resource} only with the gate {}", EXTENDED.name())
            }
            Self::UnboundClaim { claim, volume, .. } if !volume.is_empty() => {
                write!(f, "its claim {claim} is not bound to the volume {volume} that it names")
            }
            Self::UnboundClaim { claim, class, .. } if class.is_empty() => {
                write!(f, "its claim {claim} is not bound, and has no StorageClass to make a volume")
            }
            Self::UnboundClaim { claim, class, .. } => {
                write!(f, "its claim {claim} still waits for a volume of the class {class}")
            }
        }
    }
}

fn is_comparison(requirement: &Requirement) -> bool {
    matches!(requirement.operator, Operator::Gt | Operator::Lt)
}

/// These are worth telling even of a pod that fits, since a term of its affinity is dead.
pub(super) fn bad_bounds(pod: &Pod) -> Vec<Mistake> {
    let affinity = &pod.spec.affinity.node_affinity;
    let required = affinity.required.iter().flat_map(|required| &required.terms);
    let terms = required.chain(affinity.preferred.iter().map(|term| &term.preference));
    let comparisons = terms.flat_map(|term| &term.match_expressions).filter(|requirement| is_comparison(requirement));
    distinct(comparisons.filter(|requirement| !requirement.is_valid()).cloned().map(Mistake::BadBound))
}

/// All that may keep a pod from every node.
pub(super) fn mistakes_of(pod: &Pod, cluster: &Cluster) -> Vec<Mistake> {
    let found = [of_claims(pod, cluster), bad_bounds(pod), of_node_labels(pod, cluster), of_pod_labels(pod, cluster)];
    distinct(found.into_iter().flatten().chain(of_gates(pod, cluster)))
}

fn of_gates(pod: &Pod, cluster: &Cluster) -> Vec<Mistake> {
    let (features, mut mistakes) = (cluster.features(), Vec::new());
    let nodes = || cluster.nodes().map(|(_, info)| &info.node);
    for toleration in pod.spec.tolerations.iter().filter(|own| own.compares_numbers() && !features.has(COMPARISONS)) {
        if nodes().flat_map(|node| &node.taints).any(|taint| taint.effect.is_hard() && toleration.tolerates(taint)) {
            mistakes.push(Mistake::ComparesWithoutGate { key: toleration.key.clone() });
        }
    }
    for class in cluster.all::<DeviceClass>().filter(|_| !features.has(EXTENDED)) {
        let resource = &class.spec.extended_resource_name;
        if pod.spec.requests().get(resource) > 0 && nodes().all(|node| node.allocatable.get(resource) == 0) {
            mistakes.push(Mistake::ClassWithoutGate { resource: resource.clone(), class: class.meta.name.clone() });
        }
    }
    mistakes
}

fn distinct(mistakes: impl Iterator<Item = Mistake>) -> Vec<Mistake> {
    let mut kept = Vec::new();
    for mistake in mistakes {
        if !kept.contains(&mistake) {
            kept.push(mistake);
        }
    }
    kept
}

pub(super) fn of_claims(pod: &Pod, cluster: &Cluster) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    for volume in &pod.spec.volumes {
        let Some(key) = volume.claim(pod) else { continue };
        if let Some(claim) = cluster.get::<PersistentVolumeClaim>(&key) {
            mistakes.extend(of_claim(claim, cluster));
        } else if volume.ephemeral.is_none() {
            let claims = cluster.in_namespace::<PersistentVolumeClaim>(&key.namespace);
            // A StatefulSet's claims differ by one digit, and none stands in for another.
            let stem = |name: &str| name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned();
            let names = claims.map(|claim| &claim.meta.name).filter(|name| stem(name) != stem(&key.name));
            let near = near(&key.name, names);
            mistakes.push(Mistake::Unknown { field: Field::ClaimName, wrong: key.name.clone(), near });
        }
    }
    mistakes
}

fn of_claim(claim: &PersistentVolumeClaim, cluster: &Cluster) -> Option<Mistake> {
    let (name, volume) = (claim.class(), &claim.spec.volume_name);
    let class = cluster.named::<StorageClass>(name);
    let waits_for_pod = volume.is_empty() && class.is_some_and(|class| class.waits_for_first_consumer());
    if claim.is_bound() || claim.meta.is_terminating() || waits_for_pod {
        return None;
    }
    // Volumes that are made by hand can share a class name that no StorageClass has.
    let has_volumes = || cluster.all::<PersistentVolume>().any(|volume| volume.class() == name);
    Some(if class.is_none() && !name.is_empty() && volume.is_empty() && !has_volumes() {
        let near = near(name, cluster.all::<StorageClass>().map(|class| &class.meta.name));
        Mistake::Unknown { field: Field::StorageClass { claim: claim.meta.key() }, wrong: name.clone(), near }
    } else {
        Mistake::UnboundClaim { claim: claim.meta.key(), class: name.clone(), volume: volume.clone() }
    })
}

/// A word that is not real, if a real one is near.
fn typo<'a>(field: Field, wrong: &Text, real: impl IntoIterator<Item = &'a Text>) -> Option<Mistake> {
    let near = near(wrong, real);
    (!near.is_empty()).then(|| Mistake::Unknown { field, wrong: wrong.clone(), near })
}

/// For an `In` of which no value is real.
fn typo_in_values(field: &Field, requirement: &Requirement, real: &[&Text]) -> Option<Mistake> {
    if requirement.operator != Operator::In || real.iter().any(|value| requirement.values.contains(value)) {
        return None;
    }
    requirement.values.iter().find_map(|wrong| typo(field.clone(), wrong, real.iter().copied()))
}

fn of_node_labels(pod: &Pod, cluster: &Cluster) -> Vec<Mistake> {
    let labels = || cluster.nodes().map(|(_, info)| &info.node.meta.labels);
    let values_of = |key: &Text| labels().filter_map(|labels| labels.get(key)).collect::<Vec<&Text>>();
    let keys = || labels().flat_map(Labels::iter).map(|(key, _)| key);

    let selector = Selector::from(&pod.spec.node_selector);
    let terms = pod.spec.affinity.node_affinity.required.iter().flat_map(|required| &required.terms);
    let requirements = selector.requirements().iter().chain(terms.flat_map(|term| &term.match_expressions));
    let mut mistakes = Vec::new();
    for requirement in requirements.filter(|requirement| !requirement.accepts(None)) {
        let (key, values) = (&requirement.key, values_of(&requirement.key));
        mistakes.extend(match values.first() {
            None => typo(Field::NodeLabelKey, key, keys()),
            Some(&example) if is_comparison(requirement) => {
                let has_no_integer = values.iter().all(|value| value.parse::<i64>().is_err());
                has_no_integer.then(|| Mistake::LabelIsNoInteger { key: key.clone(), example: example.clone() })
            }
            Some(_) => typo_in_values(&Field::NodeLabelValue { key: key.clone() }, requirement, &values),
        });
    }
    for constraint in &pod.spec.topology_spread_constraints {
        let key = &constraint.topology_key;
        if constraint.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule && values_of(key).is_empty() {
            mistakes.extend(typo(Field::SpreadKey, key, keys()));
        }
    }
    mistakes
}

fn of_pod_labels(pod: &Pod, cluster: &Cluster) -> Vec<Mistake> {
    let selectors = pod.spec.affinity.pod_affinity.required.iter().flat_map(|term| &term.label_selector);
    // The first of a group seeks pods like itself, and there are none yet.
    let of_others = selectors.flat_map(Selector::requirements).filter(|wanted| !wanted.matches(&pod.meta.labels));
    let misspelt = |requirement: &Requirement| {
        let key = &requirement.key;
        let values: Vec<&Text> = cluster.placed_pods().filter_map(|other| other.meta.labels.get(key)).collect();
        typo_in_values(&Field::PodLabelValue { key: key.clone() }, requirement, &values)
    };
    of_others.filter_map(misspelt).collect()
}
