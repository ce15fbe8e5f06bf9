//! How much a pod asks of its node.

use std::ops::Add;

use crate::{CPU, Container, ContainerStatus, MEMORY, Pod, PodSpec, PodStatus, Quantity, ResourceList, Resources};

/// What scoring counts for a container that names no CPU or no memory, so that such pods still spread out.
const DEFAULT_REQUESTS: [(&str, Quantity); 2] =
    [(CPU, Quantity::from_millis(100)), (MEMORY, Quantity::from_units(200 << 20))];

/// What a pod adds to its node's totals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub requests: Resources,
    /// CPU with a default for containers that name none, which is upstream's NonZeroRequested.
    pub non_zero_cpu: i64,
    pub non_zero_memory: i64,
}

impl Footprint {
    pub fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        self.non_zero_cpu = self.non_zero_cpu.saturating_add(other.non_zero_cpu);
        self.non_zero_memory = self.non_zero_memory.saturating_add(other.non_zero_memory);
    }

    /// Takes out what was added. Returns false, and does nothing, if a sum has saturated and so has to be made anew.
    pub fn subtract(&mut self, other: &Self) -> bool {
        let sums = self.requests.iter().map(|(_, sum)| sum).chain([self.non_zero_cpu, self.non_zero_memory]);
        if sums.max() == Some(i64::MAX) {
            return false;
        }
        self.requests.subtract(&other.requests);
        self.non_zero_cpu -= other.non_zero_cpu;
        self.non_zero_memory -= other.non_zero_memory;
        true
    }
}

/// How a pod's requests are added up. Releases and feature gates differ in it.
#[derive(Clone, Copy, Debug)]
pub struct Counting {
    /// Whether `spec.resources` stands in for the sum of the containers.
    pub pod_level: bool,
    /// Whether a container counts with what its status says that it holds.
    pub container_resizes: bool,
    /// The same for the pod-level requests.
    pub pod_level_resizes: bool,
    /// Whether the specs and the statuses are each added up before the largest is taken, and not the other way round.
    pub compares_totals: bool,
}

impl Default for Counting {
    /// All that a pod may hold.
    fn default() -> Self {
        Self { pod_level: true, container_resizes: true, pod_level_resizes: true, compares_totals: false }
    }
}

impl Counting {
    /// What the pod holds on a node, resizes in progress included.
    pub fn footprint(self, pod: &Pod) -> Footprint {
        let status = Some(&pod.status).filter(|status| self.container_resizes && status.is_resized());
        let sum = Sum { status, ..self.sum_of(&pod.spec) };
        let exact = sum.total();
        let has_pod_level = self.pod_level && pod_level_requests(&pod.spec).next().is_some();
        let defaults: Vec<_> =
            DEFAULT_REQUESTS.into_iter().filter(|(name, _)| !has_pod_level || exact.get(name).is_none()).collect();
        let padded = Resources::from(&Sum { defaults: &defaults, ..sum }.total());
        Footprint { requests: Resources::from(&exact), non_zero_cpu: padded.cpu, non_zero_memory: padded.memory }
    }

    /// What a node must have free for it.
    pub fn requests(self, spec: &PodSpec) -> Resources {
        Resources::from(&self.sum_of(spec).total())
    }

    fn sum_of(self, spec: &PodSpec) -> Sum<'_> {
        Sum { spec, status: None, counting: self, defaults: &[] }
    }
}

impl Pod {
    pub fn footprint(&self) -> Footprint {
        Counting::default().footprint(self)
    }
}

impl PodSpec {
    pub fn requests(&self) -> Resources {
        Counting::default().requests(self)
    }

    /// Limits add up as requests do, but overhead counts only where there is a limit.
    pub fn limits(&self) -> Resources {
        let mut spec = self.clone();
        let containers = spec.containers.iter_mut().chain(&mut spec.init_containers);
        for resources in containers.map(|container| &mut container.resources).chain([&mut spec.resources]) {
            resources.requests = resources.limits.clone();
        }
        let overhead = Resources::from(&std::mem::take(&mut spec.overhead));
        let mut limits = spec.requests();
        for (name, extra) in overhead.iter() {
            let limit = limits.get(name);
            limits.set(name, if limit > 0 { limit.saturating_add(extra) } else { 0 });
        }
        limits
    }

    /// What NodeResourcesFit scores an incoming pod by: defaults in, and as upstream, pod-level requests out.
    pub fn scored_requests(&self) -> Resources {
        let counting = Counting { pod_level: false, ..Counting::default() };
        Resources::from(&Sum { defaults: &DEFAULT_REQUESTS, ..counting.sum_of(self) }.total())
    }
}

fn pod_level_requests(spec: &PodSpec) -> impl Iterator<Item = (&str, Quantity)> {
    let requests = spec.resources.requests.iter().map(|(name, quantity)| (name.as_str(), quantity));
    requests.filter(|(name, _)| matches!(*name, CPU | MEMORY) || name.starts_with("hugepages-"))
}

#[derive(Clone, Copy)]
struct Sum<'a> {
    spec: &'a PodSpec,
    status: Option<&'a PodStatus>,
    counting: Counting,
    defaults: &'a [(&'static str, Quantity)],
}

impl Sum<'_> {
    fn total(&self) -> ResourceList {
        let mut total = match self.status {
            Some(status) if self.counting.compares_totals => self.largest_total(status),
            _ => self.add_up(|container, lasts| self.most_held(container, lasts)),
        };
        let resized = self.status.filter(|_| self.counting.pod_level_resizes).and_then(|s| s.resized_pod.as_ref());
        for (name, wanted) in pod_level_requests(self.spec).filter(|_| self.counting.pod_level) {
            let held = resized.map_or(Some(wanted), |pod| pod.held(name).max(self.unless_infeasible(wanted)));
            total.insert(name, held.unwrap_or(Quantity::ZERO));
        }
        total.merge(&self.spec.overhead, Add::add);
        total
    }

    /// `requests_of` gets a container, and whether it runs for the pod's whole life.
    fn add_up(&self, requests_of: impl Fn(&Container, bool) -> ResourceList) -> ResourceList {
        let with_defaults = |container, lasts| {
            let mut requests = requests_of(container, lasts);
            for &(name, quantity) in self.defaults {
                if requests.get(name).is_none() {
                    requests.insert(name, quantity);
                }
            }
            requests
        };
        // An init container runs alone but for the sidecars declared before it.
        let (mut total, mut largest_step) = (ResourceList::default(), ResourceList::default());
        for container in &self.spec.init_containers {
            let mut step = with_defaults(container, container.is_sidecar());
            step.merge(&total, Add::add);
            largest_step.merge(&step, Ord::max);
            if container.is_sidecar() {
                total = step;
            }
        }
        for container in &self.spec.containers {
            total.merge(&with_defaults(container, true), Add::add);
        }
        total.merge(&largest_step, Ord::max);
        total
    }

    fn most_held(&self, container: &Container, lasts: bool) -> ResourceList {
        let Some(resized) = self.status_of(container).filter(|_| lasts) else {
            return container.resources.requests.clone();
        };
        let mut requests = self.wanted_by(container);
        requests.merge(&resized.held(), Ord::max);
        requests
    }

    /// The most of what is wanted, what is allocated and what is in use. Containers that swap sizes don't count twice.
    fn largest_total(&self, status: &PodStatus) -> ResourceList {
        let if_any = |list: &ResourceList| (!list.is_empty()).then(|| list.clone());
        let allocated = |container: &Container, _| {
            let reported = self.status_of(container).and_then(|own| if_any(&own.allocated_resources));
            reported.unwrap_or_else(|| self.wanted_by(container))
        };
        let in_use = |container: &Container, lasts| {
            let reported = self.status_of(container).and_then(|own| if_any(&own.resources.as_ref()?.requests));
            reported.unwrap_or_else(|| allocated(container, lasts))
        };
        let held = match &status.resized_pod {
            Some(pod) if !pod.allocated.is_empty() && !pod.requests.is_empty() => {
                [pod.allocated.clone(), pod.requests.clone()]
            }
            _ => [self.add_up(allocated), self.add_up(in_use)],
        };
        let mut total = self.add_up(|container, _| self.wanted_by(container));
        held.iter().for_each(|other| total.merge(other, Ord::max));
        total
    }

    fn status_of(&self, container: &Container) -> Option<&ContainerStatus> {
        self.status?.resized_containers.iter().find(|resized| resized.name == container.name)
    }

    fn wanted_by(&self, container: &Container) -> ResourceList {
        self.unless_infeasible(&container.resources.requests).cloned().unwrap_or_default()
    }

    /// What the spec asks for does not count once the kubelet has refused it for good.
    fn unless_infeasible<T>(&self, wanted: T) -> Option<T> {
        (!self.status.is_some_and(PodStatus::resize_is_infeasible)).then_some(wanted)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cpu(name: &str, amount: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": amount}}})
    }

    fn footprint(spec: Value, status: Value) -> (i64, i64) {
        let pod: Pod = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
        (pod.footprint().requests.cpu, pod.footprint().non_zero_cpu)
    }

    #[test]
    fn an_init_step_counts_only_the_sidecars_before_it() {
        let sidecar = json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let spec =
            |init: Value| json!({"initContainers": init, "containers": [cpu("c", "1")], "overhead": {"cpu": "10m"}});
        assert_eq!(footprint(spec(json!([sidecar, cpu("i", "3")])), json!({})), (4010, 4010));
        assert_eq!(footprint(spec(json!([cpu("i", "3"), sidecar])), json!({})), (3010, 3010));
    }

    #[test]
    fn rounding_happens_once_and_only_absent_requests_are_assumed() {
        let containers = json!([cpu("a", "400u"), cpu("b", "400u"), cpu("c", "0"), {"name": "d"}]);
        assert_eq!(footprint(json!({"containers": containers}), json!({})), (1, 101));
    }

    #[test]
    fn a_resize_counts_the_larger_size_unless_it_is_infeasible() {
        let spec = json!({"containers": [cpu("c", "4")]});
        let mut status = json!({"containerStatuses": [cpu("c", "2")]});
        assert_eq!(footprint(spec.clone(), status.clone()), (4000, 4000));
        status["conditions"] = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
        assert_eq!(footprint(spec, status), (2000, 2000));
    }
}
