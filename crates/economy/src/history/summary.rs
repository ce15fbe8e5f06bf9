//! One day of one container of a workload, for a cluster that has metrics-server and no store of samples.
//!
//! Clusters keep these as JSON, so a field's name and meaning must stay as they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use saihai_manifests::WorkloadName;
use saihai_objects::{Text, Time};
use serde::{Deserialize, Serialize};

use super::histogram::{Bucketed, SparseHistogram};
use super::{DAY, HOUR, Period, START_UP_SECONDS};

/// Only the busiest pod bears on a size, so these are enough to find it over several days.
const PODS_KEPT: usize = 8;

/// What one container of one pod uses at a moment.
pub struct Reading<'a> {
    pub pod: &'a Text,
    pub time: Time,
    /// How long it stands for.
    pub seconds: i64,
    pub millicores: f64,
    pub memory_bytes: i64,
    /// When the container started, if that is known.
    pub started: Option<Time>,
}

/// Some of a day's hours, as bits from midnight on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct HoursOfDay(u32);

impl HoursOfDay {
    fn add(&mut self, time: Time) {
        self.0 |= 1 << (time.0.rem_euclid(DAY) / HOUR);
    }

    /// How many seconds before the period's end each of them began, the oldest first.
    pub fn ages(self, day: i64, period: Period) -> impl Iterator<Item = i64> {
        let hours = (0..24).filter(move |hour| self.0 & (1 << hour) != 0);
        let starts = hours.map(move |hour| day.saturating_mul(DAY).saturating_add(hour * HOUR));
        starts.filter(move |start| period.times().contains(start)).map(move |start| period.end.0 - start)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    namespace: Text,
    kind: Text,
    name: Text,
    pub container: Text,
    pub(super) hours: HoursOfDay,
    pub(super) killed_hours: HoursOfDay,
    /// Once started.
    pub(super) cpu: SparseHistogram,
    pub(super) starting_cpu: SparseHistogram,
    /// In bytes.
    pub(super) memory_peak: i64,
    pub(super) pod_seconds: i64,
    pub(super) most_pods: u32,
    /// For each pod, its seconds and its millicore-seconds.
    pub(super) pods: BTreeMap<Text, (i64, i64)>,
}

impl Summary {
    pub fn new(WorkloadName { namespace, kind, name }: WorkloadName, container: Text) -> Self {
        Self { namespace, kind, name, container, ..Self::default() }
    }

    pub fn workload(&self) -> WorkloadName {
        WorkloadName { namespace: self.namespace.clone(), kind: self.kind.clone(), name: self.name.clone() }
    }

    pub fn add(&mut self, reading: &Reading<'_>) {
        self.hours.add(reading.time);
        self.memory_peak = self.memory_peak.max(reading.memory_bytes);
        self.pod_seconds = self.pod_seconds.saturating_add(reading.seconds);
        if reading.started.is_some_and(|started| reading.time.0 - started.0 < START_UP_SECONDS) {
            return self.starting_cpu.add(Bucketed::new(reading.millicores));
        }
        self.cpu.add(Bucketed::new(reading.millicores));
        let (seconds, millicore_seconds) = self.pods.entry(reading.pod.clone()).or_default();
        *seconds = seconds.saturating_add(reading.seconds);
        *millicore_seconds = millicore_seconds.saturating_add((reading.millicores * reading.seconds as f64) as i64);
    }

    pub fn note_kill(&mut self, time: Time) {
        self.killed_hours.add(time);
    }

    pub fn note_pod_count(&mut self, count: u32) {
        self.most_pods = self.most_pods.max(count);
    }

    /// Without its idler pods. A StatefulSet keeps them all, since one that has no samples casts doubt on its history.
    pub fn abridged(&self) -> Self {
        let mut pods = Vec::from_iter(self.pods.clone());
        if self.kind != "StatefulSet" {
            pods.sort_by_key(|(_, (_, millicore_seconds))| Reverse(*millicore_seconds));
            pods.truncate(PODS_KEPT);
        }
        Self { pods: pods.into_iter().collect(), ..self.clone() }
    }

    pub(super) fn overlaps(&self, day: i64, period: Period) -> bool {
        self.hours.ages(day, period).chain(self.killed_hours.ages(day, period)).next().is_some()
    }
}
