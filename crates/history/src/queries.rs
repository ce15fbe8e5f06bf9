//! The PromQL. Each query takes a rate first and then the maximum by pod and container, so that a series which two jobs
//! scrape, or which lingers after a restart, counts once.

use std::collections::BTreeSet;

use saihai_economy::history::{HOUR, THROTTLED_SHARE};

use crate::Selector;

pub const CPU: &str = "container_cpu_usage_seconds_total";
pub const MEMORY: &str = "container_memory_working_set_bytes";
pub const WINDOWS_CPU: &str = "windows_container_cpu_usage_seconds_total";
pub const WINDOWS_MEMORY: &str = "windows_container_memory_usage_private_working_set_bytes";
pub const THROTTLED_PERIODS: &str = "container_cpu_cfs_throttled_periods_total";
pub const PERIODS: &str = "container_cpu_cfs_periods_total";
const OOM_EVENTS: &str = "container_oom_events_total";
const LAST_REASON: &str = "kube_pod_container_status_last_terminated_reason";
const REASON: &str = "kube_pod_container_status_terminated_reason";
const RESTARTS: &str = "kube_pod_container_status_restarts_total";
const CONTAINER_INFO: &str = "kube_pod_container_info";
const GPU: &str = "DCGM_FI_DEV_GPU_UTIL";

/// A container that is all but idle has so few periods that one throttled burst is a large share of them.
pub const LEAST_PERIODS_AN_HOUR: u32 = 600;

/// What kube-state-metrics tells the owners of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owned {
    pub kind: &'static str,
    /// The label that has its name.
    pub label: &'static str,
    metric: &'static str,
}

pub const OWNED: [Owned; 4] = [
    Owned { kind: "Pod", label: "pod", metric: "kube_pod_owner" },
    Owned { kind: "ReplicaSet", label: "replicaset", metric: "kube_replicaset_owner" },
    Owned { kind: "Job", label: "job_name", metric: "kube_job_owner" },
    Owned { kind: "ReplicationController", label: "replicationcontroller", metric: "kube_replicationcontroller_owner" },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Owners(Owned),
    /// A rate needs two samples, so a store that scrapes rarely needs a longer window.
    Cpu {
        is_scraped_rarely: bool,
    },
    /// `rate` would spread a short run over its whole window.
    BatchCpu,
    Memory,
    Throttling,
    OomKills,
    Gpu,
}

/// The names of those of our metrics that the store has.
pub struct Metrics(pub BTreeSet<String>);

/// What a query is about.
pub struct Subject<'a> {
    /// The user's own matchers.
    pub cluster: &'a Selector,
    pub namespace: &'a str,
    /// Only the objects whose names end in one of these letters.
    pub last_letters: Option<&'a str>,
    pub batch_containers: &'a [String],
}

impl Metrics {
    pub fn wanted() -> impl Iterator<Item = &'static str> {
        let of_usage =
            [CPU, MEMORY, WINDOWS_CPU, WINDOWS_MEMORY, THROTTLED_PERIODS, OOM_EVENTS, LAST_REASON, REASON, GPU];
        of_usage.into_iter().chain(OWNED.map(|owned| owned.metric))
    }

    pub fn has(&self, metric: &str) -> bool {
        self.0.contains(metric)
    }

    pub fn tell_of(&self, topic: Topic) -> bool {
        let any = |metrics: &[&str]| metrics.iter().any(|metric| self.has(metric));
        match topic {
            Topic::Owners(owned) => self.has(owned.metric),
            Topic::Cpu { .. } | Topic::BatchCpu => any(&[CPU, WINDOWS_CPU]),
            Topic::Memory => any(&[MEMORY, WINDOWS_MEMORY]),
            Topic::Throttling => self.has(THROTTLED_PERIODS),
            Topic::OomKills => any(&[OOM_EVENTS, LAST_REASON, REASON]),
            Topic::Gpu => self.has(GPU),
        }
    }
}

impl Subject<'_> {
    /// `prefix` is `exported_` for the labels that a scrape has had to rename.
    fn objects(&self, prefix: &str, label: &str) -> Selector {
        let selector = self.cluster.clone().and(&format!("{prefix}namespace"), "=", self.namespace);
        match self.last_letters {
            Some(letters) => selector.and(&format!("{prefix}{label}"), "=~", &format!(".*[{letters}]")),
            None => selector,
        }
    }

    /// Without pods' own cgroups, and sandboxes.
    fn containers(&self) -> Selector {
        self.objects("", "pod").and("container", "!=", "").and("container", "!=", "POD")
    }

    /// Older exporters for Windows name only a container's id, which kube-state-metrics can put a pod to.
    fn usage(
        &self,
        metrics: &Metrics,
        [linux, windows]: [&str; 2],
        containers: &Selector,
        of: impl Fn(String) -> String,
    ) -> String {
        let direct = |metric| format!("max by (pod, container) ({})", of(format!("{metric}{containers}")));
        if !metrics.has(windows) {
            return direct(linux);
        }
        let by_id = format!("max by (container_id) ({})", of(format!("{windows}{}", self.cluster)));
        let names = format!("max by (container_id, pod, container) (max_over_time({CONTAINER_INFO}{containers}[1h]))");
        let joined = format!("max by (pod, container) ({by_id} * on (container_id) group_right () {names})");
        format!("{} or {joined} or {}", direct(linux), direct(windows))
    }
}

impl Topic {
    /// In seconds.
    pub fn step(self) -> i64 {
        if self.is_cpu() { 300 } else { HOUR }
    }

    pub fn is_cpu(self) -> bool {
        matches!(self, Self::Cpu { .. } | Self::BatchCpu)
    }

    pub fn query(self, subject: &Subject<'_>, metrics: &Metrics) -> String {
        let containers = subject.containers();
        match self {
            Self::Owners(Owned { label, metric, .. }) => {
                let selector = subject.objects("", label).and("owner_is_controller", "!=", "false");
                format!("max by ({label}, owner_kind, owner_name) (last_over_time({metric}{selector}[1h]))")
            }
            Self::Cpu { is_scraped_rarely } => {
                let window = if is_scraped_rarely { "20m" } else { "5m" };
                subject.usage(metrics, [CPU, WINDOWS_CPU], &containers, |series| format!("rate({series}[{window}])"))
            }
            Self::BatchCpu => {
                let containers =
                    containers.and_any_of("container", subject.batch_containers.iter().map(String::as_str));
                let of = |series| format!("irate({series}[5m]) or irate({series}[11m])");
                subject.usage(metrics, [CPU, WINDOWS_CPU], &containers, of)
            }
            Self::Memory => subject
                .usage(metrics, [MEMORY, WINDOWS_MEMORY], &containers, |series| format!("max_over_time({series}[1h])")),
            Self::Throttling => {
                let periods = format!("(increase({PERIODS}{containers}[1h]) > {LEAST_PERIODS_AN_HOUR})");
                format!(
                    "max by (pod, container) (increase({THROTTLED_PERIODS}{containers}[1h]) / {periods}) >= {THROTTLED_SHARE}"
                )
            }
            Self::OomKills => {
                let killed = containers.clone().and("reason", "=", "OOMKilled");
                let highest = |series: String| format!("max by (pod, container) ({series})");
                let seen = |metric| highest(format!("max_over_time({metric}{killed}[1h])"));
                let rise = |metric| highest(format!("increase({metric}{containers}[70m])"));
                // The last reason stays long after the kill, so it does not count in an hour without a restart.
                let restarted = format!("({} > 0 unless {} == 0)", seen(LAST_REASON), rise(RESTARTS));
                format!("{restarted} or {} > 0 or {} > 0", seen(REASON), rise(OOM_EVENTS))
            }
            Self::Gpu => {
                let mean = |selector| format!("avg_over_time({GPU}{selector}[1h])");
                let rename =
                    |inner, label| format!(r#"label_replace({inner}, "{label}", "$1", "exported_{label}", "(.*)")"#);
                let renamed = rename(rename(mean(subject.objects("exported_", "pod")), "pod"), "container");
                format!("max by (pod, container) ({renamed} or {})", mean(containers))
            }
        }
    }
}
