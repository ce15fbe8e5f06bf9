//! Loops over all nodes that the compiler turns into vector instructions.
//!
//! Each is compiled twice on x86-64, and the AVX2 one is chosen at run time; arm64 always has NEON. The scores equal
//! the plugins' own integer arithmetic exactly, which `tests::kernels` holds them to.

pub(crate) mod ceilings;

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
    for ((word, free), &least) in words.iter_mut().zip(&gauge.free).zip(&gauge.least_free) {
        if least < wanted {
            *word = (0..BLOCK).fold(0, |word, lane| word | u64::from(free[lane] < wanted) << lane);
        }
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

/// A node's weighted total, above its tie-break.
pub(crate) trait Rank: Copy + Ord + Into<i64> {
    const MIN: Self;

    fn of_tie(tie: u32) -> Self;
}

impl Rank for i64 {
    const MIN: Self = Self::MIN;

    fn of_tie(tie: u32) -> Self {
        tie.into()
    }
}

impl Rank for i32 {
    const MIN: Self = Self::MIN;

    fn of_tie(tie: u32) -> Self {
        tie.cast_signed()
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn start_ranks<R: Rank>(ties: &[[u32; BLOCK]], ranks: &mut Vec<[R; BLOCK]>) {
    ranks.resize(ties.len(), [R::MIN; BLOCK]);
    for (rank, tie) in ranks.as_flattened_mut().iter_mut().zip(ties.as_flattened()) {
        *rank = R::of_tie(*tie);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn peaks<R: Rank>(ranks: &[[R; BLOCK]], peaks: &mut Vec<R>) {
    peaks.resize(ranks.len(), R::MIN);
    for (peak, block) in peaks.iter_mut().zip(ranks) {
        *peak = block.iter().fold(R::MIN, |peak, rank| peak.max(*rank));
    }
}

/// The highest rank in the lanes whose bits are set.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn peak_among<R: Rank>(ranks: &[R; BLOCK], lanes: u64) -> R {
    // In halves, so that a vector of 32-bit ranks tests its bits in lanes of the same width.
    let half = |ranks: &[R; BLOCK / 2], lanes: u32| {
        (0..BLOCK / 2).fold(R::MIN, |peak, lane| peak.max(if lanes & 1 << lane != 0 { ranks[lane] } else { R::MIN }))
    };
    let (halves, _) = ranks.as_chunks();
    half(&halves[0], lanes as u32).max(half(&halves[1], (lanes >> 32) as u32))
}

/// One resource in a score.
pub(crate) struct KernelInput<'a> {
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
pub(crate) fn add_allocation_scores(
    inputs: &[KernelInput<'_>],
    curve: Curve<'_>,
    weight: i64,
    ranks: &mut [[i64; BLOCK]],
) {
    for (block, ranks) in ranks.iter_mut().enumerate() {
        let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
        for &KernelInput { gauge, amount, weight } in inputs {
            let (size, inverse, used) =
                (&gauge.allocatable[block], &gauge.inverse[block], &gauge.non_zero_requested[block]);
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

/// NodeResourcesBalancedAllocation's score over two resources.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_balance_scores(
    [a, b]: &[KernelInput<'_>; 2],
    scores_the_change: bool,
    weight: i64,
    ranks: &mut [[i64; BLOCK]],
) {
    for (block, ranks) in ranks.iter_mut().enumerate() {
        let (size_a, used_a) = (&a.gauge.allocatable[block], &a.gauge.requested[block]);
        let (size_b, used_b) = (&b.gauge.allocatable[block], &b.gauge.requested[block]);
        let balance = |lane: usize, more_a: f64, more_b: f64| {
            // True divisions: upstream truncates what they round to.
            let share_a = lesser((used_a[lane] + more_a) / size_a[lane], 1.0);
            let share_b = lesser((used_b[lane] + more_b) / size_b[lane], 1.0);
            let has_both = (size_a[lane] > 0.0) & (size_b[lane] > 0.0);
            let deviation = if has_both { ((share_a - share_b) / 2.0).abs() } else { 0.0 };
            ((1.0 - deviation) * 100.0).floor()
        };
        if scores_the_change {
            for (lane, rank) in ranks.iter_mut().enumerate() {
                let change = balance(lane, a.amount, b.amount) - balance(lane, 0.0, 0.0);
                *rank += to_rank((75.0 + change / 2.0).floor(), weight);
            }
        } else {
            for (lane, rank) in ranks.iter_mut().enumerate() {
                *rank += to_rank(balance(lane, a.amount, b.amount), weight);
            }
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
