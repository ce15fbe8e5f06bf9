//! Percentiles of any number of CPU samples, in a few hundred counters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Each bucket is this much wider than the last. Stored summaries depend on it.
const GROWTH: f64 = 1.02;
/// No machine has more. It bounds the buckets, whatever a broken counter reports.
const MAX_MILLICORES: f64 = 10_000_000.0;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: Vec<u32>,
    /// The least sample and the greatest, which make a steady container's percentiles exact.
    extremes: Option<(f64, f64)>,
}

/// The same without its empty buckets, to be stored.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SparseHistogram {
    counts: BTreeMap<u16, u32>,
    extremes: Option<(f32, f32)>,
}

impl SparseHistogram {
    pub fn add(&mut self, Bucketed { millicores, bucket }: Bucketed) {
        let count = self.counts.entry(bucket as u16).or_default();
        *count = count.saturating_add(1);
        let millicores = millicores as f32;
        let (least, greatest) = self.extremes.unwrap_or((millicores, millicores));
        self.extremes = Some((least.min(millicores), greatest.max(millicores)));
    }

    pub fn greatest(&self) -> f64 {
        self.extremes.map_or(0.0, |(_, greatest)| greatest.into())
    }
}

/// A sample with its bucket, so that one logarithm serves several histograms.
#[derive(Clone, Copy)]
pub struct Bucketed {
    millicores: f64,
    bucket: usize,
}

impl Bucketed {
    pub fn new(millicores: f64) -> Self {
        let millicores = millicores.clamp(1.0, MAX_MILLICORES);
        Self { millicores, bucket: millicores.log(GROWTH) as usize }
    }
}

impl Histogram {
    pub fn add(&mut self, Bucketed { millicores, bucket }: Bucketed) {
        self.count(bucket, 1);
        self.reach(millicores);
    }

    pub fn merge(&mut self, other: &SparseHistogram) {
        let Some((least, greatest)) = other.extremes else { return };
        let [least, greatest] = [least, greatest].map(|extreme| Bucketed::new(extreme.into()));
        other.counts.iter().for_each(|(&bucket, &count)| self.count(greatest.bucket.min(bucket.into()), count));
        self.reach(least.millicores);
        self.reach(greatest.millicores);
    }

    fn count(&mut self, bucket: usize, more: u32) {
        if bucket >= self.counts.len() {
            self.counts.resize(bucket + 1, 0);
        }
        self.counts[bucket] = self.counts[bucket].saturating_add(more);
    }

    fn reach(&mut self, millicores: f64) {
        let (least, greatest) = self.extremes.unwrap_or((millicores, millicores));
        self.extremes = Some((least.min(millicores), greatest.max(millicores)));
    }

    /// In millicores, taking the samples of a bucket to be evenly spread over it. `None` without samples.
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        let (least, greatest) = self.extremes?;
        let total: u64 = self.counts.iter().copied().map(u64::from).sum();
        let mut rank = (percent / 100.0 * total as f64).max(1.0);
        for (bucket, count) in self.counts.iter().copied().map(f64::from).enumerate() {
            if rank <= count {
                return Some(GROWTH.powf(bucket as f64 + (rank - 0.5).max(0.0) / count).clamp(least, greatest));
            }
            rank -= count;
        }
        Some(greatest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_within_a_bucket_of_the_exact_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut samples: Vec<f64> = (0..1000).map(|_| 10_f64.powf(5.0 * random.f64())).collect();
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50.0), None);
        samples.iter().for_each(|&sample| histogram.add(Bucketed::new(sample)));
        samples.sort_by(f64::total_cmp);
        for percent in [1, 50, 94, 100] {
            let ratio = histogram.percentile(percent as f64).unwrap() / samples[10 * percent - 1];
            assert!((1.0 / GROWTH..=GROWTH).contains(&ratio), "{percent}: {ratio}");
        }
    }
}
