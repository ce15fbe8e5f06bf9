//! Everything that was read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use saihai_objects::{Key, Labels, Meta, MinorVersion, Namespace, Object, Pod, Text, Time};

use crate::{Autoscalers, Limit, Quota, Workload, WorkloadName};

pub const MAX_PODS: usize = 2_000_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0} would bring the input past {MAX_PODS} pods, the limit")]
pub struct TooManyPods(pub WorkloadName);

#[derive(Clone, Debug, Default)]
pub struct Dump {
    /// In the order of the input.
    pub objects: Vec<Object>,
    pub workloads: Vec<Workload>,
    pub quotas: Vec<Quota>,
    /// The items of each LimitRange.
    pub limit_ranges: BTreeMap<Key, Vec<Limit>>,
    pub autoscalers: Autoscalers,
    /// The claim that each ResourceClaimTemplate gives.
    pub claim_templates: BTreeMap<Key, saihai_objects::ResourceClaim>,
    /// The pods that are manifests, and so may be yet to be created. Each has [`crate::Blueprint::refusal`].
    pub new_pods: HashMap<Key, Option<String>>,
    /// Whether the objects were listed from a cluster, so that one which is not among them does not exist.
    pub is_listed: bool,
    pub server_version: Option<MinorVersion>,
    /// When the snapshot that they come from was taken of its cluster.
    pub taken_at: Option<Time>,
    pub warnings: Vec<crate::Warning>,
    /// Empty, unless it comes from a [`crate::Loader::fork`].
    pub change: Change,
}

/// What was read after a fork.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// In the order of the input. Each is named as a workload is, whatever its kind.
    pub objects: Vec<(WorkloadName, Location)>,
    pub ignored_fields: Vec<crate::Problem>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Location {
    pub file: String,
    /// From 1.
    pub line: usize,
}

impl Dump {
    pub fn all<T: saihai_objects::Resource>(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.iter().filter_map(Object::get)
    }

    /// The API server's, or else that of the newest kubelet.
    pub fn version(&self) -> Option<MinorVersion> {
        self.server_version.or_else(|| self.all::<saihai_objects::Node>().filter_map(|node| node.kubelet_version).max())
    }

    /// Adds the namespaces that pods and workloads are in, with the label that every namespace has.
    pub fn add_missing_namespaces(&mut self) {
        let known: HashSet<&Text> = self.all::<Namespace>().map(|namespace| &namespace.meta.name).collect();
        let in_use = self.all::<Pod>().map(|pod| &pod.meta).chain(self.workloads.iter().map(|workload| &workload.meta));
        let missing: BTreeSet<Text> =
            in_use.map(|meta| &meta.namespace).filter(|name| !known.contains(name)).cloned().collect();
        for name in missing {
            let labels = Labels::from_iter([("kubernetes.io/metadata.name", name.clone())]);
            self.objects.push(Namespace { meta: Meta { name, labels, ..Meta::default() } }.into());
        }
    }

    pub fn check_size(&self) -> Result<(), TooManyPods> {
        let nodes = self.all::<saihai_objects::Node>().count();
        let mut wanted = 0;
        for workload in self.workloads.iter().filter(|workload| !workload.is_revision()) {
            wanted += if workload.kind == crate::WorkloadKind::DaemonSet { nodes } else { workload.replicas };
            if wanted > MAX_PODS {
                return Err(TooManyPods(workload.name()));
            }
        }
        Ok(())
    }
}
