//! What one container of a workload has used, over all of the workload's pods.

use foldhash::HashMap;
use saihai_objects::Text;

use super::histogram::{Bucketed, Histogram};
use super::{Curve, DAY, HOUR, Measure, Period, Sample, Summary};

/// For this long a container counts as starting, which for a JVM takes many times its steady CPU.
pub const START_UP_SECONDS: i64 = 600;
/// Throttled in this share of its periods, a container reads lower than it needs.
pub const THROTTLED_SHARE: f64 = 0.25;
const RECENT_SECONDS: i64 = 2 * DAY;
/// A dead pod that ran for less says nothing about how the work is shared between replicas.
const LONG_LIVED_SECONDS: i64 = 12 * HOUR;
/// In seconds.
const COUNT_EVERY: u32 = 300;
const BUSY_GPU_PERCENT: f64 = 5.0;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Once started.
    pub cpu: Histogram,
    pub recent_cpu: Histogram,
    /// With the samples of containers that were starting.
    pub all_cpu: Histogram,
    /// In millicores.
    pub starting_cpu_peak: f64,
    pub cpu_hours: Hours,
    /// The latest day first. Zero for a day without samples.
    pub daily_memory_peaks: Vec<f64>,
    pub memory_hours: Hours,
    /// Only for showing. Of the advisor's summaries they have each day's peak.
    pub cpu_curve: Curve,
    pub memory_curve: Curve,
    pub throttled_hours: Hours,
    pub killed_hours: Hours,
    pub gpu_hours: Hours,
    pub busy_gpu_hours: Hours,
    cpu_by_pod: HashMap<Text, CpuTime>,
    /// How long its pods ran, all together.
    pub pod_seconds: i64,
    /// At moments counted back from the end. Only for an autoscaled workload.
    pod_counts: HashMap<u32, u32>,
    most_pods_in_summaries: Option<u32>,
}

/// Whole numbers, so that the sums are the same in any order.
#[derive(Clone, Copy, Debug, Default)]
struct CpuTime {
    seconds: i64,
    millicore_seconds: i64,
    /// Whether it ran in the period's last hour.
    is_alive: bool,
}

/// Some of a period's hours, counted back from its end.
#[derive(Clone, Debug, Default)]
pub struct Hours(Vec<bool>);

impl Hours {
    fn add(&mut self, seconds_ago: i64) {
        let hour = (seconds_ago / HOUR) as usize;
        self.0.resize(self.0.len().max(hour + 1), false);
        self.0[hour] = true;
    }

    pub fn count(&self) -> usize {
        self.0.iter().filter(|&&is_in| is_in).count()
    }

    /// How many hours ago the latest was.
    pub fn latest(&self) -> Option<usize> {
        self.0.iter().position(|&is_in| is_in)
    }

    /// From the first to the last, with the gaps.
    pub fn span(&self) -> usize {
        self.0.len() - self.latest().unwrap_or(0)
    }
}

impl Usage {
    pub fn record(
        &mut self,
        period: Period,
        pod: &Text,
        measure: Measure,
        samples: impl Iterator<Item = Sample>,
        counts_pods: bool,
    ) {
        let (mut running_since, mut previous) = (0, None);
        let mut spent = CpuTime::default();
        for (time, value) in samples {
            if let Measure::Cpu { step, since } = measure {
                // One missed sample is no restart.
                if previous.replace(time).is_none_or(|previous| time - previous > 2 * step) {
                    running_since = time;
                }
                if time <= since.0 {
                    continue;
                }
            }
            if !period.times().contains(&time) {
                continue;
            }
            let ago = period.end.0 - time;
            match measure {
                Measure::Cpu { step, .. } => {
                    let (millicores, has_started) = (1000.0 * value, time - running_since >= START_UP_SECONDS);
                    self.add_cpu(ago, millicores, has_started);
                    self.cpu_curve.add(period, ago, millicores);
                    self.pod_seconds += step;
                    if has_started {
                        let (millicore_seconds, is_alive) = ((millicores * step as f64) as i64, ago < HOUR);
                        spent.add(CpuTime { seconds: step, millicore_seconds, is_alive });
                    }
                    // Pods are scraped at different moments, so each sample counts for the fixed moments that it covers.
                    let moments = (ago as u32).div_ceil(COUNT_EVERY)..((ago + step) as u32).div_ceil(COUNT_EVERY);
                    moments.filter(|_| counts_pods).for_each(|moment| *self.pod_counts.entry(moment).or_default() += 1);
                }
                Measure::Memory => {
                    self.add_memory(ago, value);
                    self.memory_curve.add(period, ago, value);
                }
                Measure::Throttling if value >= THROTTLED_SHARE => self.throttled_hours.add(ago),
                Measure::OomKills if value > 0.0 => self.killed_hours.add(ago),
                Measure::Gpu if value >= BUSY_GPU_PERCENT => {
                    self.gpu_hours.add(ago);
                    self.busy_gpu_hours.add(ago);
                }
                Measure::Gpu => self.gpu_hours.add(ago),
                Measure::Throttling | Measure::OomKills => {}
            }
        }
        if spent.seconds > 0 {
            self.cpu_by_pod.entry(pod.clone()).or_default().add(spent);
        }
    }

    pub fn add_summary(&mut self, period: Period, day: i64, summary: &Summary) {
        let mut ages = Vec::new();
        for age in summary.hours.ages(day, period) {
            self.cpu_hours.add(age);
            self.memory_hours.add(age);
            self.cpu_curve.add(period, age, summary.cpu.greatest());
            self.memory_curve.add(period, age, summary.memory_peak as f64);
            ages.push(age);
        }
        summary.killed_hours.ages(day, period).for_each(|age| self.killed_hours.add(age));
        let Some(&latest) = ages.last() else { return };

        self.cpu.merge(&summary.cpu);
        self.all_cpu.merge(&summary.cpu);
        self.all_cpu.merge(&summary.starting_cpu);
        if latest < RECENT_SECONDS {
            self.recent_cpu.merge(&summary.cpu);
        }
        self.starting_cpu_peak = self.starting_cpu_peak.max(summary.starting_cpu.greatest());
        self.add_daily_peak((period.end.0.div_euclid(DAY) - day) as usize, summary.memory_peak as f64);
        self.pod_seconds = self.pod_seconds.saturating_add(summary.pod_seconds);
        self.most_pods_in_summaries = self.most_pods_in_summaries.max(Some(summary.most_pods));
        for (pod, &(seconds, millicore_seconds)) in &summary.pods {
            let spent = CpuTime { seconds, millicore_seconds, is_alive: latest < HOUR };
            self.cpu_by_pod.entry(pod.clone()).or_default().add(spent);
        }
    }

    fn add_cpu(&mut self, seconds_ago: i64, millicores: f64, has_started: bool) {
        let sample = Bucketed::new(millicores);
        self.cpu_hours.add(seconds_ago);
        self.all_cpu.add(sample);
        if has_started {
            self.cpu.add(sample);
            if seconds_ago < RECENT_SECONDS {
                self.recent_cpu.add(sample);
            }
        } else {
            self.starting_cpu_peak = self.starting_cpu_peak.max(millicores);
        }
    }

    fn add_memory(&mut self, seconds_ago: i64, bytes: f64) {
        // A cgroup that has ended reads as zero.
        if bytes > 0.0 {
            self.add_daily_peak((seconds_ago / DAY) as usize, bytes);
            self.memory_hours.add(seconds_ago);
        }
    }

    fn add_daily_peak(&mut self, days_ago: usize, bytes: f64) {
        let peaks = &mut self.daily_memory_peaks;
        peaks.resize(peaks.len().max(days_ago + 1), 0.0);
        peaks[days_ago] = peaks[days_ago].max(bytes);
    }

    pub fn has_samples_of(&self, pod: &Text) -> bool {
        self.cpu_by_pod.contains_key(pod)
    }

    /// The mean millicores of the busiest pod. A percentile would miss a leader among many followers, or a new release.
    pub fn busiest_pod(&self) -> f64 {
        let counts = |spent: &&CpuTime| spent.seconds >= if spent.is_alive { HOUR } else { LONG_LIVED_SECONDS };
        let long_lived = self.cpu_by_pod.values().filter(counts);
        long_lived.map(|spent| spent.millicore_seconds as f64 / spent.seconds as f64).fold(0.0, f64::max)
    }

    pub fn most_pods(&self) -> Option<usize> {
        self.pod_counts.values().chain(&self.most_pods_in_summaries).max().map(|&count| count as usize)
    }
}

impl CpuTime {
    fn add(&mut self, more: Self) {
        self.is_alive |= more.is_alive;
        self.seconds = self.seconds.saturating_add(more.seconds);
        self.millicore_seconds = self.millicore_seconds.saturating_add(more.millicore_seconds);
    }
}
