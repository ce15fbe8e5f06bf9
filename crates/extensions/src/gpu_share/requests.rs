//! What a pod's containers ask of cards, in their resources.

use saihai_engine::plugins::prelude::*;
use saihai_objects::{Container, Resources};

use super::cards::{Card, Convention, Usage};

pub const GPU: &str = "nvidia.com/gpu";
const CORES: &str = "nvidia.com/gpucores";
const MEMORY: &str = "nvidia.com/gpumem";
const MEMORY_PERCENT: &str = "nvidia.com/gpumem-percentage";
/// HAMi's webhook turns it into a variable of the container. It has no bearing on placement.
const PRIORITY: &str = "nvidia.com/priority";
pub const ACS_CORES: &str = "alibabacloud.com/gpu-core.percentage";
pub const ACS_MEMORY: &str = "alibabacloud.com/gpu-memory.percentage";
/// The resources by which a pod asks for a part of a card.
pub const SHARES: [&str; 5] = [CORES, MEMORY, MEMORY_PERCENT, ACS_CORES, ACS_MEMORY];

/// What HAMi's pods ask of each card.
const CARD_RESOURCES: [&str; 3] = [CORES, MEMORY, MEMORY_PERCENT];

/// Nodes need not advertise these, so NodeResourcesFit must ignore them.
pub const UNADVERTISED_RESOURCES: [&str; 4] = [CORES, MEMORY, MEMORY_PERCENT, PRIORITY];

/// Roughly how much GPU some requests come to.
pub fn thousandths_of_cards(requests: &Resources) -> i64 {
    let percent =
        Some(requests.get(CORES).max(requests.get(MEMORY_PERCENT))).filter(|percent| *percent > 0).unwrap_or(100);
    let shared = requests.get(ACS_CORES).max(requests.get(ACS_MEMORY));
    requests.get(GPU).saturating_mul(percent.min(100)).saturating_add(shared).saturating_mul(10)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    Mib(u32),
    Percent(u32),
}

/// What one container asks of each of some cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShareRequest {
    pub convention: Convention,
    pub cards: usize,
    pub cores: u32,
    pub memory: Memory,
    /// Whether it names nothing but `nvidia.com/gpu`, which a node that shares no card can serve too.
    pub is_plain: bool,
}

fn amount(container: &Container, resource: &str) -> Option<u32> {
    container.resources.requests.get(resource).map(|quantity| quantity.units().clamp(0, u32::MAX.into()) as u32)
}

impl ShareRequest {
    fn of(container: &Container) -> Option<Self> {
        let get = |resource: &str| amount(container, resource);
        if let (cores, memory @ Some(_)) | (cores @ Some(_), memory) = (get(ACS_CORES), get(ACS_MEMORY)) {
            let (cores, memory) = (cores.or(memory)?, Memory::Percent(memory.or(cores)?));
            return Some(Self { convention: Convention::Acs, cards: 1, cores, memory, is_plain: false });
        }
        let cards = get(GPU).filter(|cards| *cards > 0)? as usize;
        let is_plain = CARD_RESOURCES.iter().all(|name| get(name).is_none());
        let percent = || Memory::Percent(get(MEMORY_PERCENT).filter(|percent| *percent > 0).unwrap_or(100));
        let memory = get(MEMORY).filter(|mib| *mib > 0).map_or_else(percent, Memory::Mib);
        Some(Self { convention: Convention::Hami, cards, cores: get(CORES).unwrap_or(0).min(100), memory, is_plain })
    }

    pub fn on(&self, card: &Card) -> Usage {
        let memory = match self.memory {
            Memory::Mib(mib) => mib.into(),
            Memory::Percent(percent) => i64::from(card.memory).saturating_mul(percent.into()) / 100,
        };
        Usage { tenants: 1, memory, cores: self.cores.into() }
    }
}

#[derive(Clone, Copy)]
pub struct ContainerRequest {
    /// The container's place in the pod, counting init containers first.
    pub slot: usize,
    /// Whether it ends before the next container starts, as init containers other than sidecars do.
    pub is_brief: bool,
    pub share: ShareRequest,
}

fn all_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.init_containers.iter().chain(&pod.spec.containers)
}

/// Those of the containers that ask for a card, in the order in which they start.
pub fn container_requests(pod: &Pod) -> impl Iterator<Item = ContainerRequest> {
    all_containers(pod).enumerate().filter_map(|(slot, container)| {
        let share = ShareRequest::of(container)?;
        let is_brief = slot < pod.spec.init_containers.len() && !container.is_sidecar();
        Some(ContainerRequest { slot, is_brief, share })
    })
}

pub fn share_requests(pod: &Pod) -> impl Iterator<Item = ShareRequest> {
    all_containers(pod).filter_map(ShareRequest::of)
}

/// Why no card could ever serve a pod.
#[derive(Debug, thiserror::Error)]
pub enum UnsupportedRequest {
    /// The kubelet would not call the device plugin, which alone gives out cards and releases the node's lock.
    #[error("{0} is not supported without {GPU} in the same container: add it, or have HAMi's webhook do so")]
    NoCardCount(&'static str),
    #[error("an init container can't have a share of a GPU")]
    AcsShareInInitContainer,
    #[error("only one container may ask for a percentage of a GPU, and not together with {GPU}")]
    AcsShareNotAlone,
    #[error("a share of a GPU can't be above 100 percent")]
    MoreThanACard,
}

pub fn check(Resident { pod, shape, .. }: &Resident) -> Result<(), UnsupportedRequest> {
    for container in all_containers(pod).filter(|container| amount(container, GPU).is_none()) {
        let is_asked_for = |resource: &&str| amount(container, resource).is_some();
        if let Some(resource) = CARD_RESOURCES.into_iter().find(is_asked_for) {
            return Err(UnsupportedRequest::NoCardCount(resource));
        }
    }
    for ContainerRequest { slot, share, .. } in container_requests(pod) {
        let is_acs = share.convention == Convention::Acs;
        if is_acs && slot < pod.spec.init_containers.len() {
            return Err(UnsupportedRequest::AcsShareInInitContainer);
        }
        if is_acs && (share_requests(pod).count() > 1 || shape.requests.get(GPU) > 0) {
            return Err(UnsupportedRequest::AcsShareNotAlone);
        }
        if share.cores > 100 || matches!(share.memory, Memory::Percent(101..)) {
            return Err(UnsupportedRequest::MoreThanACard);
        }
    }
    Ok(())
}
