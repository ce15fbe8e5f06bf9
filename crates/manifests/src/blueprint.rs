//! Makes pods like a given one, each with the claims that controllers would make for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use saihai_objects::{
    BIND_COMPLETED, ClaimVolume, Key, Kind, Labels, Meta, NODE_NAME_FIELD, NodeSelector, NodeSelectorTerm, Object,
    OwnerReference, PersistentVolumeClaim, Pod, PodClaimStatus, PodResourceClaim, PodStatus, Requirement,
    ResourceClaim, SELECTED_NODE, Selector, Text, Volume,
};

#[derive(Clone, Debug, Default)]
pub struct Blueprint {
    pub pod: Pod,
    /// Why admission refuses every such pod, whatever else is in the cluster.
    pub refusal: Option<String>,
    /// The node selector as a DaemonSet's controller sees it, which is before admission adds to it.
    pub(crate) own_node_selector: Labels,
    /// Each by the name of its ephemeral volume.
    pub(crate) ephemeral_claims: Vec<(Text, PersistentVolumeClaim)>,
    /// A StatefulSet's, each by the name of its template.
    pub(crate) lasting_claims: Vec<(Text, PersistentVolumeClaim)>,
    /// The names of a StatefulSet's other templates, whose claims count only where they exist already.
    pub(crate) unmodelled_claims: Vec<Text>,
    /// Each by the name of its entry in the pod's `resourceClaims`.
    pub(crate) device_claims: Vec<(Text, ResourceClaim)>,
}

pub struct Replica {
    pub pod: Arc<Pod>,
    /// To be made, unless they exist.
    pub claims: Vec<Object>,
    /// For the pod to mount if their claims exist.
    pub optional_volumes: Vec<Volume>,
}

fn mounted(name: &Text, claim_name: Text) -> Volume {
    let mut volume = Volume::default();
    (volume.name, volume.persistent_volume_claim) = (name.clone(), Some(ClaimVolume { claim_name }));
    volume
}

impl Blueprint {
    /// For new pods like `pod`, which has its own claims already: `find` looks those up.
    pub fn like(pod: &Pod, find: impl Fn(Kind, &Key) -> Option<Object>) -> Self {
        let ephemeral = pod.spec.volumes.iter().filter(|volume| volume.ephemeral.is_some()).filter_map(|volume| {
            let found = find(Kind::PersistentVolumeClaim, &volume.claim(pod)?)?;
            let mut claim = PersistentVolumeClaim::clone(found.get()?);
            (claim.spec.volume_name, claim.status) = Default::default();
            [BIND_COMPLETED, SELECTED_NODE].into_iter().for_each(|mark| claim.meta.annotations.remove(mark));
            Some((volume.name.clone(), claim))
        });
        let devices = pod.status.resource_claim_statuses.iter().filter_map(|made| {
            let found =
                find(Kind::ResourceClaim, &Key::new(pod.meta.namespace.clone(), made.resource_claim_name.clone()?))?;
            Some((
                made.name.clone(),
                ResourceClaim { status: Default::default(), ..ResourceClaim::clone(found.get()?) },
            ))
        });
        let meta = Meta { deletion_timestamp: None, creation_timestamp: None, ..pod.meta.clone() };
        Self {
            pod: Pod { meta, node_name: Text::default(), spec: pod.spec.clone(), status: PodStatus::default() },
            refusal: None,
            own_node_selector: pod.spec.node_selector.clone(),
            ephemeral_claims: ephemeral.collect(),
            lasting_claims: Vec::new(),
            unmodelled_claims: Vec::new(),
            device_claims: devices.collect(),
        }
    }

    /// With device claims from the templates as they are now, which need not be as they were for the pod.
    /// If `are_all`, a missing template has gone, and its pod waits. Otherwise the pod's own claim stands in for it.
    pub fn with_device_claims_from(mut self, templates: &BTreeMap<Key, ResourceClaim>, are_all: bool) -> Self {
        let claim_of = |entry: &PodResourceClaim| {
            let key = Key::new(self.pod.meta.namespace.clone(), entry.resource_claim_template_name.clone()?);
            let own = || self.device_claims.iter().find(|(name, _)| *name == entry.name && !are_all).cloned();
            templates.get(&key).map(|claim| (entry.name.clone(), claim.clone())).or_else(own)
        };
        self.device_claims = self.pod.spec.resource_claims.iter().filter_map(claim_of).collect();
        self
    }

    /// With a StatefulSet's claim templates, which a pod does not show.
    pub fn with_claims_of(self, other: &Self) -> Self {
        Self {
            lasting_claims: other.lasting_claims.clone(),
            unmodelled_claims: other.unmodelled_claims.clone(),
            ..self
        }
    }

    /// With another value for a label, also in the terms that `matchLabelKeys` ties to it.
    pub(crate) fn relabelled(&self, key: &str, value: &str) -> Self {
        let mut blueprint = self.clone();
        let old = self.pod.meta.labels.get(key).cloned().unwrap_or_default();
        blueprint.pod.meta.labels.insert(key, value);
        let retie = |requirement: &Requirement| {
            let is_tied = requirement.key == key && requirement.values == [old.clone()];
            Requirement {
                values: if is_tied { vec![value.into()] } else { requirement.values.clone() },
                ..requirement.clone()
            }
        };
        blueprint.pod.spec.edit(|spec| {
            for affinity in [&mut spec.affinity.pod_affinity, &mut spec.affinity.pod_anti_affinity] {
                let terms = affinity
                    .required
                    .iter_mut()
                    .chain(affinity.preferred.iter_mut().map(|preferred| &mut preferred.term));
                for selector in terms.filter_map(|term| term.label_selector.as_mut()) {
                    *selector = Selector::default().and(selector.requirements().iter().map(retie));
                }
            }
        });
        blueprint
    }

    pub fn replica(&self, name: impl Into<Text>) -> Replica {
        let mut pod = self.pod.clone();
        pod.meta.name = name.into();
        let Key { namespace, name } = pod.meta.key();
        let mut claims: Vec<Object> = Vec::new();
        if !(self.ephemeral_claims.is_empty() && self.device_claims.is_empty()) {
            pod.meta.uid = pod.meta.key().to_string().into();
        }
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: name.clone(),
            uid: pod.meta.uid.clone(),
            controller: true,
        };
        let meta = |template: &Meta, name: String, is_owned: bool| Meta {
            name: name.into(),
            namespace: namespace.clone(),
            labels: template.labels.clone(),
            annotations: template.annotations.clone(),
            owner_references: is_owned.then(|| owner.clone()).into_iter().collect(),
            ..Meta::default()
        };
        for (volume, claim) in &self.ephemeral_claims {
            claims.push(
                PersistentVolumeClaim { meta: meta(&claim.meta, format!("{name}-{volume}"), true), ..claim.clone() }
                    .into(),
            );
        }
        for (volume, claim) in &self.lasting_claims {
            let claim =
                PersistentVolumeClaim { meta: meta(&claim.meta, format!("{volume}-{name}"), false), ..claim.clone() };
            pod.spec.edit(|spec| {
                spec.volumes.retain(|other| other.name != *volume);
                spec.volumes.push(mounted(volume, claim.meta.name.clone()));
            });
            claims.push(claim.into());
        }
        let mut made = pod.status.resource_claim_statuses.to_vec();
        for (entry, claim) in &self.device_claims {
            let claim = ResourceClaim { meta: meta(&claim.meta, format!("{name}-{entry}"), true), ..claim.clone() };
            made.push(PodClaimStatus { name: entry.clone(), resource_claim_name: Some(claim.meta.name.clone()) });
            claims.push(claim.into());
        }
        pod.status.resource_claim_statuses = made.into();
        let optional_volumes =
            self.unmodelled_claims.iter().map(|volume| mounted(volume, format!("{volume}-{name}").into()));
        Replica { pod: Arc::new(pod), claims, optional_volumes: optional_volumes.collect() }
    }

    /// A pod that can run only on `node`, as a DaemonSet makes them.
    pub fn daemon(&self, name: impl Into<Text>, node: &Text) -> Replica {
        let mut replica = self.replica(name);
        let term = NodeSelectorTerm {
            match_fields: vec![Requirement::equals(NODE_NAME_FIELD, node.clone())],
            ..Default::default()
        };
        Arc::make_mut(&mut replica.pod)
            .spec
            .edit(|spec| spec.affinity.node_affinity.required = Some(NodeSelector { terms: vec![term] }));
        replica
    }
}
