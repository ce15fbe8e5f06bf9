//! Whether two pending pods are alike.
//!
//! The queue parks alike pods together, a ranking serves alike pods, and a simulation asks about only one of them.
//! All three go by the [`Signature`], to which each plugin adds what it reads of a pod.

use saihai_objects::{Labels, Pod, PodSpec, Shared, Text};
use smallvec::SmallVec;

use crate::{Cluster, Profile, Scheduler};

/// Pods with equal signatures get the same verdicts, scores and messages from the same cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    spec: Shared<PodSpec>,
    parts: SmallVec<[Part; 4]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part {
    /// What comes before it is from the plugin at this place in the profile.
    Plugin(usize),
    Absent,
    Number(i64),
    Text(Text),
    Labels(Labels),
}

impl Signature {
    /// Every signature holds the pod's spec, and with it the name of its profile.
    pub(crate) fn of_spec(pod: &Pod) -> Self {
        Self { spec: pod.spec.clone(), parts: SmallVec::new() }
    }

    /// For a reader that may look at anything, such as an extender. It equals only that of the same pod, unchanged.
    pub fn of_whole_pod(pod: &Pod) -> Self {
        let mut signature = Self::of_spec(pod);
        signature.add_whole_pod(pod);
        signature
    }

    pub fn add_whole_pod(&mut self, pod: &Pod) {
        self.add_identity(pod);
        self.add_labels(&pod.meta.labels);
        self.add_labels(&pod.meta.annotations);
        for owner in &pod.meta.owner_references {
            self.add_text(Some(&owner.uid));
            self.add_text(Some(&owner.name));
            self.add_number(Some(owner.controller.into()));
        }
        for status in &pod.status.resource_claim_statuses {
            self.add_text(Some(&status.name));
            self.add_text(status.resource_claim_name.as_ref());
        }
    }

    /// Makes the pod unlike any other.
    pub fn add_identity(&mut self, pod: &Pod) {
        self.add_namespace(pod);
        self.add_text(Some(&pod.meta.name));
        self.add_text(Some(&pod.meta.uid));
    }

    pub fn add_namespace(&mut self, pod: &Pod) {
        self.add_text(Some(&pod.meta.namespace));
    }

    pub fn add_controller(&mut self, pod: &Pod) {
        match pod.meta.controller() {
            Some(owner) => {
                for text in [&owner.api_version, &owner.kind, &owner.name, &owner.uid] {
                    self.add_text(Some(text));
                }
            }
            None => self.add_text(None),
        }
    }

    /// All of a pod's labels, or all of its annotations.
    pub fn add_labels(&mut self, labels: &Labels) {
        self.parts.push(Part::Labels(labels.clone()));
    }

    /// Such as the value of one label.
    pub fn add_text(&mut self, text: Option<&Text>) {
        self.parts.push(text.cloned().map_or(Part::Absent, Part::Text));
    }

    pub fn add_number(&mut self, number: Option<i64>) {
        self.parts.push(number.map_or(Part::Absent, Part::Number));
    }
}

impl Profile {
    /// The pod as the plugins at these places see it.
    pub(crate) fn signature(&self, pod: &Pod, cluster: &Cluster, plugins: impl Iterator<Item = usize>) -> Signature {
        let mut signature = Signature::of_spec(pod);
        for place in plugins {
            let start = signature.parts.len();
            self.plugin(place).sign(pod, cluster, &mut signature);
            if signature.parts.len() > start {
                signature.parts.push(Part::Plugin(place));
            }
        }
        signature
    }
}

impl Scheduler {
    /// The pod as all the plugins of its profile see it.
    pub fn signature(&self, pod: &Pod) -> Signature {
        let Some(profile) = self.profile_of(pod) else { return Signature::of_spec(pod) };
        let mut signature = profile.signature(pod, &self.cluster, profile.enabled());
        // A nominated pod holds room against all others.
        let is_nominated = self.cluster.has_nominees() && self.cluster.nominated_node(&pod.meta.key()).is_some();
        if is_nominated {
            signature.add_identity(pod);
        }
        signature
    }
}
