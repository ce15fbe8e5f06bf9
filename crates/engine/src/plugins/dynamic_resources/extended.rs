//! Extended resources that a DeviceClass provides, such as `nvidia.com/gpu` on a node without a device plugin.
//!
//! The scheduler makes up a claim for them. Must equal `dynamicresources/extendeddynamicresources.go`.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use saihai_objects::{Container, DeviceClass, DeviceDemand, DeviceRequest, ResourceClaim, is_extended_resource};
use serde::Serialize;
use serde_json::json;

use super::super::prelude::*;
use super::device::{CompiledSelector, VisibleDevice};
use super::inventory::Inventory;
use super::offer::Offer;

/// Every class answers to this and its name.
const CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
const MARK: &str = "resource.kubernetes.io/extended-resource-claim";
/// As the API server cuts a `generateName`.
const MAX_PREFIX_BYTES: usize = 58;

/// The class that provides a resource. Of several, it is the newest.
pub fn class_behind<'a>(resource: &str, cluster: &'a Cluster) -> Option<&'a Arc<DeviceClass>> {
    if !cluster.features().has(Gate::DraExtendedResource) {
        None
    } else if let Some(class) = resource.strip_prefix(CLASS_PREFIX) {
        cluster.named(&class.into())
    } else if is_extended_resource(resource) {
        let classes = cluster.all::<DeviceClass>().filter(|class| class.spec.extended_resource_name == resource);
        classes.min_by_key(|class| (Reverse(class.meta.creation_timestamp), &class.meta.name))
    } else {
        None
    }
}

/// The pod whose extended resources the claim was made for.
pub fn made_for(claim: &ResourceClaim) -> Option<Key> {
    let owner = claim.meta.controller().filter(|_| claim.meta.annotations.get(MARK).is_some_and(|v| v == "true"))?;
    Some(Key::new(claim.meta.namespace.clone(), owner.name.clone()))
}

pub struct BackedResource {
    pub name: Text,
    class: Text,
    selectors: Vec<Arc<CompiledSelector>>,
}

impl BackedResource {
    /// `None` if no class provides the resource.
    pub fn new(name: &Text, cluster: &mut Cluster) -> Option<Self> {
        let class = class_behind(name, cluster)?.clone();
        let inventory = cluster.index_mut::<Inventory>();
        let selectors = class.spec.selectors.iter().map(|selector| inventory.compile(&selector.cel.expression));
        Some(Self { name: name.clone(), class: class.meta.name.clone(), selectors: selectors.collect() })
    }

    /// How many devices of the class the node has, and how many of them are allocated.
    pub fn count_on(&self, node: &Node, cluster: &Cluster) -> (i64, i64) {
        let is_of_class = |device: &VisibleDevice<'_>| self.selectors.iter().all(|own| device.matches(own) == Ok(true));
        let devices = Offer::to(node, cluster).devices.into_iter().filter(is_of_class);
        devices.fold((0, 0), |(all, used), device| (all + 1, used + i64::from(device.holders.is_some())))
    }
}

/// Which request of the claim serves which container.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    container_name: Text,
    resource_name: Text,
    request_name: Text,
}

#[derive(Clone)]
pub struct MadeUpClaim {
    pub claim: Arc<ResourceClaim>,
    /// The same, as it is to be created.
    pub manifest: Value,
    pub mappings: Vec<Mapping>,
}

impl MadeUpClaim {
    pub fn new(pod: &Pod, resources: &[&BackedResource], release: Release) -> Option<Self> {
        let (mut requests, mut mappings) = (Vec::new(), Vec::new());
        resources.iter().for_each(|resource| add_requests(pod, resource, release, &mut requests, &mut mappings));
        requests.sort_by(|a, b| a.name.cmp(&b.name));
        let spelt_out = requests.iter().filter_map(|DeviceRequest { name, exactly, .. }| {
            let DeviceDemand { device_class_name, count, .. } = exactly.as_ref()?;
            let exactly = json!({"deviceClassName": device_class_name, "allocationMode": "ExactCount", "count": count});
            Some(json!({"name": name, "exactly": exactly}))
        });
        let mut owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod.meta.name, "uid": pod.meta.uid, "controller": true});
        if release < Release::V1_35 {
            owner["blockOwnerDeletion"] = json!(true);
        }
        let manifest = json!({
            "apiVersion": Kind::ResourceClaim.api_version(),
            "kind": Kind::ResourceClaim.name(),
            "metadata": {
                "name": claim_name(pod), "namespace": pod.meta.namespace,
                "annotations": {MARK: "true"}, "ownerReferences": [owner],
            },
            "spec": {"devices": {"requests": Value::from_iter(spelt_out)}},
        });
        Some(Self { claim: Arc::new(ResourceClaim::deserialize(&manifest).ok()?), manifest, mappings })
    }
}

/// The name follows from the pod, so a creation that is sent twice makes one claim.
fn claim_name(pod: &Pod) -> String {
    let prefix = format!("{}-extended-resources-", pod.meta.name);
    let digest = FixedState::default().hash_one((&pod.meta.name, &pod.meta.uid));
    format!("{}{:010x}", &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)], digest >> 24)
}

/// Each container that lasts has a request of its own. An init container that ends borrows the devices of those that
/// start after it, and one more request covers the most that any of them still lacks. In Kubernetes 1.34 none borrows.
fn add_requests(
    pod: &Pod,
    resource: &BackedResource,
    release: Release,
    requests: &mut Vec<DeviceRequest>,
    mappings: &mut Vec<Mapping>,
) {
    struct Need<'a> {
        container: &'a Container,
        request: Text,
        count: usize,
        lasts: bool,
    }
    let needs = Vec::from_iter(pod.spec.all_containers().enumerate().filter_map(|(index, container)| {
        let wanted = &container.resources.requests;
        let count = usize::try_from(wanted.get(&resource.name)?.units()).ok().filter(|count| *count > 0)?;
        let position = wanted.iter().filter(|(name, _)| **name < resource.name).count();
        let request = smol_str::format_smolstr!("container-{index}-request-{position}");
        Some(Need {
            container,
            request,
            count,
            lasts: container.is_sidecar() || index >= pod.spec.init_containers.len() || release < Release::V1_35,
        })
    }));
    let mut ask = |name: &Text, count| {
        let demand =
            DeviceDemand { device_class_name: resource.class.clone(), count: Some(count), ..DeviceDemand::default() };
        requests.push(DeviceRequest { name: name.clone(), exactly: Some(demand), first_available: Vec::new() });
    };
    let mut map = |need: &Need<'_>, request: &Text| {
        let (container_name, resource_name) = (need.container.name.clone(), resource.name.clone());
        mappings.push(Mapping { container_name, resource_name, request_name: request.clone() });
    };
    for need in needs.iter().filter(|need| need.lasts) {
        ask(&need.request, need.count);
        map(need, &need.request);
    }
    let mut shortfalls = Vec::new();
    for (index, need) in needs.iter().enumerate().filter(|(_, need)| !need.lasts) {
        let mut lacking = need.count;
        for lender in needs[index..].iter().filter(|later| later.lasts) {
            if lacking > 0 {
                map(need, &lender.request);
                lacking = lacking.saturating_sub(lender.count);
            }
        }
        shortfalls.extend((lacking > 0).then_some((need, lacking)));
    }
    if let Some((neediest, lacking)) = shortfalls.iter().min_by_key(|(_, lacking)| Reverse(*lacking)) {
        ask(&neediest.request, *lacking);
        shortfalls.iter().for_each(|(need, _)| map(need, &neediest.request));
    }
}
