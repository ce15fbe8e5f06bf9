//! Loops over all nodes that the compiler turns into vector instructions.
//!
//! Each is compiled twice on x86-64, and the AVX2 one is chosen at run time; arm64 always has NEON. The scores equal
//! the plugins' own integer arithmetic exactly, which `tests::kernels` holds them to.

use multiversion::multiversion;

use crate::NodeSet;
use crate::cluster::{Gauge, TIE_BITS};
use crate::node_set::BLOCK;

/// The instruction set that the kernels use on this machine.
#[multiversion(targets("x86_64+avx2"))]
pub fn vector_instructions() -> &'static str {
    multiversion::target::match_target! {
        "x86_64+avx2" => "AVX2",
        "aarch64+neon" => "NEON",
        _ => "baseline",
    }
}

/// The nodes that have less than `wanted` free.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn short_of(gauge: &Gauge, wanted: i64) -> NodeSet {
    let mut words = vec![0; gauge.free.len()];
    for (word, free) in words.iter_mut().zip(&gauge.free) {
        *word = (0..BLOCK).fold(0, |word, lane| word | u64::from(free[lane] < wanted) << lane);
    }
    NodeSet::from_words(words)
}

/// The nodes that have less than `wanted` in all. It is exact but for those that are oversized.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn smaller_than(gauge: &Gauge, wanted: i64) -> NodeSet {
    let mut words = vec![0; gauge.allocatable.len()];
    for (word, size) in words.iter_mut().zip(&gauge.allocatable) {
        *word = (0..BLOCK).fold(0, |word, lane| word | u64::from(size[lane] < wanted as f64) << lane);
    }
    NodeSet::from_words(words)
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn widen(ties: &[[u32; BLOCK]], ranks: &mut Vec<[i64; BLOCK]>) {
    ranks.resize(ties.len(), [0; BLOCK]);
    for (rank, tie) in ranks.as_flattened_mut().iter_mut().zip(ties.as_flattened()) {
        *rank = i64::from(*tie);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn peaks(ranks: &[[i64; BLOCK]], peaks: &mut Vec<i64>) {
    peaks.resize(ranks.len(), 0);
    for (peak, block) in peaks.iter_mut().zip(ranks) {
        *peak = block.iter().fold(i64::MIN, |peak, rank| peak.max(*rank));
    }
}

/// The highest rank in the lanes whose bits are set.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn peak_among(ranks: &[i64; BLOCK], lanes: u64) -> i64 {
    (0..BLOCK).fold(i64::MIN, |peak, lane| peak.max(if lanes & 1 << lane != 0 { ranks[lane] } else { i64::MIN }))
}

/// One resource in a score.
pub(crate) struct Demand<'a> {
    pub gauge: &'a Gauge,
    pub amount: f64,
    pub weight: f64,
}

#[derive(Clone, Copy)]
pub(crate) enum Curve<'a> {
    Falling,
    Rising,
    /// The score at each whole percentage of use.
    Table(&'a [i64; 101]),
}

/// NodeResourcesFit's score.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_allocation_scores(demands: &[Demand<'_>], curve: Curve<'_>, weight: i64, ranks: &mut [[i64; BLOCK]]) {
    match (demands, curve) {
        ([a, b], Curve::Falling) if a.weight == b.weight => {
            return add_even_pair(a, b, weight, ranks, |size, taken| size - taken);
        }
        ([a, b], Curve::Rising) if a.weight == b.weight => return add_even_pair(a, b, weight, ranks, |_, taken| taken),
        _ => {}
    }
    for (block, ranks) in ranks.iter_mut().enumerate() {
        let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
        for &Demand { gauge, amount, weight } in demands {
            let (size, inverse, used) = (&gauge.allocatable[block], &gauge.inverse[block], &gauge.assumed[block]);
            let taken = |lane: usize| lesser(used[lane] + amount, size[lane]);
            let mut add = |lane: usize, score: f64, counts: bool| {
                sums[lane] += if counts { score * weight } else { 0.0 };
                weights[lane] += if counts { weight } else { 0.0 };
            };
            match curve {
                Curve::Falling => {
                    (0..BLOCK).for_each(|i| add(i, percent(size[i] - taken(i), inverse[i]), size[i] > 0.0));
                }
                Curve::Rising => (0..BLOCK).for_each(|i| add(i, percent(taken(i), inverse[i]), size[i] > 0.0)),
                Curve::Table(table) => (0..BLOCK).for_each(|i| {
                    let score = table[(percent(taken(i), inverse[i]) as usize).min(100)] as f64;
                    add(i, score, size[i] > 0.0 && score > 0.0);
                }),
            }
        }
        let rounding = if matches!(curve, Curve::Table(_)) { 0.5 } else { 0.0 };
        for lane in 0..BLOCK {
            let mean = sums[lane] / if weights[lane] > 0.0 { weights[lane] } else { 1.0 };
            ranks[lane] += to_rank((mean + rounding).floor(), weight);
        }
    }
}

/// The default case of the above, in one pass and without a division. `part` is what counts of a resource.
#[inline(always)]
fn add_even_pair(
    a: &Demand<'_>,
    b: &Demand<'_>,
    weight: i64,
    ranks: &mut [[i64; BLOCK]],
    part: impl Fn(f64, f64) -> f64,
) {
    for (block, ranks) in ranks.iter_mut().enumerate() {
        let (size_a, inverse_a, used_a) =
            (&a.gauge.allocatable[block], &a.gauge.inverse[block], &a.gauge.assumed[block]);
        let (size_b, inverse_b, used_b) =
            (&b.gauge.allocatable[block], &b.gauge.inverse[block], &b.gauge.assumed[block]);
        for i in 0..BLOCK {
            // A resource that the node lacks scores 0, and is left out of the mean.
            let score_a = percent(part(size_a[i], lesser(used_a[i] + a.amount, size_a[i])), inverse_a[i]);
            let score_b = percent(part(size_b[i], lesser(used_b[i] + b.amount, size_b[i])), inverse_b[i]);
            let share = if (size_a[i] > 0.0) & (size_b[i] > 0.0) { 0.5 } else { 1.0 };
            ranks[i] += to_rank(((score_a + score_b) * share).floor(), weight);
        }
    }
}

/// NodeResourcesBalancedAllocation's score over two resources.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_balance_scores([a, b]: &[Demand<'_>; 2], weight: i64, ranks: &mut [[i64; BLOCK]]) {
    for (block, ranks) in ranks.iter_mut().enumerate() {
        let (size_a, used_a) = (&a.gauge.allocatable[block], &a.gauge.requested[block]);
        let (size_b, used_b) = (&b.gauge.allocatable[block], &b.gauge.requested[block]);
        for lane in 0..BLOCK {
            // True divisions: upstream truncates what they round to.
            let share_a = lesser((used_a[lane] + a.amount) / size_a[lane], 1.0);
            let share_b = lesser((used_b[lane] + b.amount) / size_b[lane], 1.0);
            let has_both = (size_a[lane] > 0.0) & (size_b[lane] > 0.0);
            let deviation = if has_both { ((share_a - share_b) / 2.0).abs() } else { 0.0 };
            ranks[lane] += to_rank(((1.0 - deviation) * 100.0).floor(), weight);
        }
    }
}

/// `f64::min` without its care for NaN, which costs instructions.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// `part * 100 / whole` in integers, from `1 / whole`.
///
/// The added half puts the true quotient at least `0.5 / whole` from any integer, and below
/// [`crate::cluster::EXACT_BELOW`] that is more than the two roundings can move it.
#[inline(always)]
fn percent(part: f64, inverse_of_whole: f64) -> f64 {
    ((part * 100.0 + 0.5) * inverse_of_whole).floor()
}

/// AVX2 can't convert `f64` to `i64`. Adding 1.5 × 2⁵² leaves a small integer in the low bits instead.
#[inline(always)]
fn to_rank(score: f64, weight: i64) -> i64 {
    const SHIFTER: f64 = (3u64 << 51) as f64;
    ((score * weight as f64 + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) << TIE_BITS) as i64
}
