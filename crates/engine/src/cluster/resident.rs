//! A pod as its node holds it.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use saihai_objects::{
    Counting, Footprint, Key, Labels, Meta, Operator, Pod, PodSpec, PodTerm, Port, Resources, Selector, Shared, Text,
};

use super::{Namespaces, Scope, signed_parts};
use crate::{Features, Gate, Importance, Release};

/// A pod on a node, or imagined there.
#[derive(Clone)]
pub struct Resident {
    pub pod: Arc<Pod>,
    pub shape: Arc<Shape>,
    /// A copy, which spares preemption a visit to each pod that it weighs.
    pub importance: Importance,
    /// For the same reason, [digests](digest) of its name and labels, for those who look for pods on a node.
    name_digest: u32,
    pub(super) labels_digest: u32,
}

/// Equal for equal values, and seldom for others.
pub(super) fn digest(value: &impl Hash) -> u32 {
    FixedState::default().hash_one(value) as u32
}

/// The place of the pod with this name.
pub(super) fn position_of(key: &Key, residents: &[Resident]) -> Option<usize> {
    let name_digest = digest(&key.name);
    let is_named = |meta: &Meta| meta.name == key.name && meta.namespace == key.namespace;
    residents.iter().position(|resident| resident.name_digest == name_digest && is_named(&resident.pod.meta))
}

impl Resident {
    pub(super) fn new(pod: Arc<Pod>, shape: Arc<Shape>) -> Self {
        let (name_digest, labels_digest) = (digest(&pod.meta.name), digest(&pod.meta.labels));
        Self { importance: Importance::of(&pod), name_digest, labels_digest, pod, shape }
    }

    pub fn priority(&self) -> i32 {
        self.importance.priority
    }
}

/// What is worked out once for all pods with the same spec in one namespace.
pub struct Shape {
    /// What it holds once it is on a node.
    pub footprint: Footprint,
    /// What a node must have free for it.
    pub requests: Resources,
    pub scored_requests: Resources,
    pub host_ports: Box<[Port]>,
    /// Its affinity and anti-affinity, as they bear on pods that come later.
    pub terms: Vec<Shared<Term>>,
    /// `None` if each term is its own only part.
    parts: Option<Vec<Shared<Term>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    RequiredAffinity,
    RequiredAntiAffinity,
    /// The weight, which is negative for anti-affinity.
    Preferred(i32),
}

/// An affinity term, with the namespace of the pod that carries it filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub kind: TermKind,
    pub selector: Selector,
    /// -1 for a part whose carriers are to be subtracted from those of another; see [`signed_parts`].
    pub sign: i64,
    pub namespaces: Namespaces,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Text,
}

impl Term {
    /// `None` for a term that matches no pod.
    fn new(kind: TermKind, term: &PodTerm, own_namespace: &Text) -> Option<Self> {
        let names_none = term.namespaces.is_empty() && term.namespace_selector.is_none();
        Some(Self {
            kind,
            selector: term.label_selector.clone()?,
            sign: 1,
            namespaces: if names_none {
                Namespaces::only(own_namespace)
            } else {
                term.namespaces.iter().cloned().collect()
            },
            namespace_selector: term.namespace_selector.clone(),
            topology_key: term.topology_key.clone(),
        })
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        match &self.namespace_selector {
            None => Scope::Namespaces(&self.namespaces),
            Some(selector) if self.namespaces.is_empty() => Scope::NamespacesWith(selector),
            Some(_) => Scope::Anywhere,
        }
    }

    fn parts(&self) -> impl Iterator<Item = Shared<Self>> {
        let parts = signed_parts(self.selector.clone()).into_iter();
        parts.map(|(selector, sign)| Shared::new(Self { selector, sign, ..self.clone() }))
    }

    pub fn matches(&self, pod: &Pod, namespace_labels: &Labels) -> bool {
        (self.namespaces.contains(&pod.meta.namespace)
            || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels)))
            && self.selector.matches(&pod.meta.labels)
    }
}

impl Shape {
    fn of(pod: &Pod, features: Features) -> Self {
        let (attracting, repelling) = (&pod.spec.affinity.pod_affinity, &pod.spec.affinity.pod_anti_affinity);
        let terms = (attracting.required.iter().map(|term| (TermKind::RequiredAffinity, term)))
            .chain(repelling.required.iter().map(|term| (TermKind::RequiredAntiAffinity, term)))
            .chain(attracting.preferred.iter().map(|p| (TermKind::Preferred(p.weight), &p.term)))
            .chain(repelling.preferred.iter().map(|p| (TermKind::Preferred(p.weight.saturating_neg()), &p.term)));
        let terms: Vec<Shared<Term>> =
            terms.filter_map(|(kind, term)| Term::new(kind, term, &pod.meta.namespace)).map(Shared::new).collect();
        let mut requirements = terms.iter().flat_map(|term| term.selector.requirements());
        let excludes_values = requirements.any(|requirement| requirement.operator == Operator::NotIn);
        let counting = Counting {
            pod_level: features.has(Gate::PodLevelResources),
            container_resizes: features.has(Gate::InPlacePodVerticalScaling),
            pod_level_resizes: features.has(Gate::InPlacePodLevelResourcesVerticalScaling),
            compares_totals: features.release >= Release::V1_37,
        };
        let host_ports = if features.release >= Release::V1_34 {
            pod.spec.host_ports().cloned().collect()
        } else {
            // The ports of sidecars were overlooked.
            pod.spec.containers.iter().flat_map(|container| &container.ports).cloned().collect()
        };
        Self {
            footprint: counting.footprint(pod),
            requests: counting.requests(&pod.spec),
            scored_requests: pod.spec.scored_requests(),
            host_ports,
            parts: excludes_values.then(|| terms.iter().flat_map(|term| term.parts()).collect()),
            terms,
        }
    }

    /// Its terms as the census counts them.
    pub(super) fn parts(&self) -> &[Shared<Term>] {
        self.parts.as_ref().unwrap_or(&self.terms)
    }
}

/// Shapes in use, and at most as many again that no longer are.
#[derive(Default)]
pub(super) struct Shapes {
    known: HashMap<(Shared<PodSpec>, Text), Arc<Shape>>,
    sweep_at: usize,
}

/// Below this many shapes a sweep frees too little to be worth it.
const FIRST_SWEEP: usize = 1024;

impl Shapes {
    pub fn resident(&mut self, pod: Arc<Pod>, features: Features) -> Resident {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, shape| Arc::strong_count(shape) > 1);
            self.sweep_at = FIRST_SWEEP.max(2 * self.known.len());
            self.known.shrink_to(self.sweep_at);
        }
        let shape = if !pod.status.is_resized() {
            let key = (pod.spec.clone(), pod.meta.namespace.clone());
            self.known.entry(key).or_insert_with(|| Arc::new(Shape::of(&pod, features))).clone()
        } else {
            Arc::new(Shape::of(&pod, features))
        };
        Resident::new(pod, shape)
    }
}
