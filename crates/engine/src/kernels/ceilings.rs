//! The usual scores in `f32`, at a third of the cost. A ceiling is never below the exact score, and nearly always equal.

use multiversion::multiversion;

use super::{Curve, KernelInput};
use crate::cluster::TIE_BITS;
use crate::node_set::BLOCK;

/// The roundings on the way to a score, each at most 2⁻²⁴ of 100, can take a third of this from it.
const SLACK: f32 = 0.0001;

/// For NodeResourcesFit. Returns false for a curve that has no such kernel.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_allocation(
    pair: &[KernelInput<'_>; 2],
    curve: Curve<'_>,
    weight: i32,
    ranks: &mut [[i32; BLOCK]],
) -> bool {
    let (start, slope) = match curve {
        Curve::Falling => (100.0 + SLACK, -1.0),
        Curve::Rising => (SLACK, 1.0),
        Curve::Table(_) => return false,
    };
    let [a, b] = pair;
    let (amount_a, amount_b) = (a.amount as f32, b.amount as f32);
    let [part_a, part_b] = [a, b].map(|demand| (demand.weight / (a.weight + b.weight)) as f32);
    for ((ranks, a), b) in ranks.iter_mut().zip(&a.gauge.percents).zip(&b.gauge.percents) {
        for (i, rank) in ranks.iter_mut().enumerate() {
            let score_a = (start + slope * capped(a.non_zero_requested[i] + amount_a * a.per_unit[i])).floor();
            let score_b = (start + slope * capped(b.non_zero_requested[i] + amount_b * b.per_unit[i])).floor();
            *rank += to_rank(score_a * part_a + score_b * part_b, weight);
        }
    }
    true
}

/// For NodeResourcesBalancedAllocation.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_balance([a, b]: &[KernelInput<'_>; 2], weight: i32, ranks: &mut [[i32; BLOCK]]) {
    let (amount_a, amount_b) = (a.amount as f32, b.amount as f32);
    for ((ranks, a), b) in ranks.iter_mut().zip(&a.gauge.percents).zip(&b.gauge.percents) {
        for (i, rank) in ranks.iter_mut().enumerate() {
            let share_a = capped(a.requested[i] + amount_a * a.per_unit[i]);
            let share_b = capped(b.requested[i] + amount_b * b.per_unit[i]);
            *rank += to_rank(100.0 - (share_a - share_b).abs() * 0.5, weight);
        }
    }
}

/// The same from Kubernetes 1.36: the highest that the balance can be with the pod, less the lowest without it.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_change_in_balance([a, b]: &[KernelInput<'_>; 2], weight: i32, ranks: &mut [[i32; BLOCK]]) {
    let (amount_a, amount_b) = (a.amount as f32, b.amount as f32);
    let balance = |share_a: f32, share_b: f32| 100.0 - (capped(share_a) - capped(share_b)).abs() * 0.5;
    for ((ranks, a), b) in ranks.iter_mut().zip(&a.gauge.percents).zip(&b.gauge.percents) {
        for (i, rank) in ranks.iter_mut().enumerate() {
            let (used_a, used_b) = (a.requested[i], b.requested[i]);
            let with_pod = balance(used_a + amount_a * a.per_unit[i], used_b + amount_b * b.per_unit[i]) + SLACK;
            // Nothing was rounded on an empty node.
            let without = balance(used_a, used_b) - if used_a + used_b > 0.0 { SLACK } else { 0.0 };
            *rank += to_rank(75.0 + (with_pod.floor() - without.floor()) * 0.5, weight);
        }
    }
}

/// At most 100. NaN stays NaN.
#[inline(always)]
fn capped(percent: f32) -> f32 {
    if percent > 100.0 { 100.0 } else { percent }
}

/// NaN, from a node that lacks a resource, counts as 100. Adding 2²³ leaves a small integer in the low bits.
#[inline(always)]
fn to_rank(score: f32, weight: i32) -> i32 {
    let whole = (if score < 100.0 { score + SLACK } else { 100.0 }).floor();
    ((whole * weight as f32 + (1 << 23) as f32).to_bits() << TIE_BITS) as i32
}
