//! What containers have used, summed up as the samples arrive. No sample is kept, and their order does not matter.

mod curve;
mod file;
mod histogram;
mod owners;
mod summary;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use foldhash::HashMap;
use saihai_manifests::WorkloadName;
use saihai_objects::{Text, Time};
use serde::Serialize;

pub use self::curve::Curve;
pub use self::file::UsageFile;
pub use self::owners::Owners;
pub(crate) use self::owners::framework_of;
pub use self::summary::{Reading, Summary};
pub(crate) use self::usage::{Hours, Usage};
pub use self::usage::{START_UP_SECONDS, THROTTLED_SHARE};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

/// The time after `start`, up to and including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Period {
    pub start: Time,
    pub end: Time,
}

impl Period {
    pub fn ending(end: Time, seconds: i64) -> Self {
        Self { start: Time(end.0 - seconds), end }
    }

    pub fn seconds(self) -> i64 {
        self.end.0 - self.start.0
    }

    pub fn times(self) -> RangeInclusive<i64> {
        self.start.0 + 1..=self.end.0
    }
}

/// Unix seconds, and a value.
pub type Sample = (i64, f64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Cores, every `step` seconds. Samples up to `since` only show that the container had been running.
    Cpu { step: i64, since: Time },
    /// The working set's peak in bytes, since the sample before.
    Memory,
    /// The share of its CPU periods in which the container was throttled.
    Throttling,
    /// Above zero if it was killed for lack of memory.
    OomKills,
    /// How busy its GPUs were, in percent.
    Gpu,
}

/// One container of one pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source {
    pub namespace: Text,
    pub pod: Text,
    pub container: Text,
}

pub struct History {
    pub period: Period,
    pub owners: Owners,
    usage: HashMap<WorkloadName, BTreeMap<Text, Usage>>,
    /// The namespaces of which the store said that it gave only a part, with what it said.
    partial: HashMap<Text, String>,
    /// The pods that belong to no workload of the input.
    strays: BTreeSet<(Text, Text)>,
}

impl History {
    pub fn new(period: Period, owners: Owners) -> Self {
        let (usage, partial, strays) = Default::default();
        Self { period, owners, usage, partial, strays }
    }

    /// `samples` are in order of time. Each is to be given once.
    pub fn record(&mut self, source: &Source, measure: Measure, samples: &[Sample]) {
        // These are the pod's own cgroup and its sandbox.
        if source.container.is_empty() || source.container == "POD" {
            return;
        }
        let Some(workload) = self.owners.workload_of(source) else {
            self.strays.insert((source.namespace.clone(), source.pod.clone()));
            return;
        };
        let counts_pods = self.owners.is_autoscaled(&workload) && source.pod != workload.name;
        let usage = self.usage.entry(workload).or_default().entry(source.container.clone()).or_default();
        let samples = samples.iter().copied().filter(|(_, value)| value.is_finite() && *value >= 0.0);
        usage.record(self.period, &source.pod, measure, samples, counts_pods);
    }

    /// Each is to be given once. `day` is counted from 1970, in UTC.
    pub fn add_summary(&mut self, day: i64, summary: &Summary) {
        let workload = summary.workload();
        if self.owners.knows(&workload) && summary.overlaps(day, self.period) {
            let usage = self.usage.entry(workload).or_default().entry(summary.container.clone()).or_default();
            usage.add_summary(self.period, day, summary);
        }
    }

    pub fn note_partial(&mut self, namespace: &Text, warning: &str) {
        self.partial.entry(namespace.clone()).or_insert_with(|| warning.into());
    }

    /// Whether no sample was of any workload of the input.
    pub fn is_empty(&self) -> bool {
        self.usage.is_empty()
    }

    /// The pods with samples that belong to no workload of the input, as `namespace/name`.
    pub fn strays(&self) -> Vec<String> {
        self.strays.iter().map(|(namespace, pod)| format!("{namespace}/{pod}")).collect()
    }

    /// The most pods that an autoscaled workload had at once.
    pub fn peak_replicas(&self, workload: &WorkloadName) -> Option<usize> {
        self.usage.get(workload)?.values().filter_map(Usage::most_pods).max()
    }

    /// A container's CPU in millicores, and its memory in bytes.
    pub fn curves(&self, workload: &WorkloadName, container: &str) -> Option<[&Curve; 2]> {
        self.of(workload, container).map(|usage| [&usage.cpu_curve, &usage.memory_curve])
    }

    pub(crate) fn of(&self, workload: &WorkloadName, container: &str) -> Option<&Usage> {
        self.usage.get(workload)?.get(container)
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = (&WorkloadName, &BTreeMap<Text, Usage>)> {
        self.usage.iter()
    }

    pub(crate) fn why_partial(&self, namespace: &Text) -> Option<&str> {
        self.partial.get(namespace).map(String::as_str)
    }
}
