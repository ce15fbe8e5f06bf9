//! Each vector kernel against the plain code beside it.

use saihai_testbed::generate::Generator;
use saihai_testbed::{node, pod};
use serde_json::json;

use super::*;
use crate::Release;
use crate::cluster::EXACT_BELOW;
use crate::search::Sweep;

/// Amounts of every magnitude, with many where a quotient lands on a whole number or just misses it.
fn amount(random: &mut Generator, of: i64) -> i64 {
    let (bits, near_a_percent) =
        (random.0.u32(1..50), (i128::from(of) * random.0.i128(0..=100) / 100) as i64 + random.0.i64(-1..=1));
    let any = random.0.i64(0..1 << bits);
    random.pick(&[0, any, any, near_a_percent.max(0), near_a_percent.max(0), EXACT_BELOW - 1])
}

fn with_amounts<B>(builder: B, [cpu, memory, gpu]: [i64; 3], set: fn(B, &str, &str) -> B) -> B {
    let amounts = [("cpu", format!("{cpu}m")), ("memory", memory.to_string()), ("example.com/gpu", gpu.to_string())];
    amounts.iter().fold(builder, |builder, (name, amount)| set(builder, name, amount))
}

#[test]
fn vector_scores_and_filters_equal_the_plain_ones() {
    let (mut ceilings_seen, mut ceilings_reached) = (0, 0);
    for seed in 0..180 {
        let (mut random, mut spec) = (Generator::new(seed), default_profile());
        let mut weighted = |name| json!({"name": name, "weight": if seed % 2 == 0 { 3 } else { random.0.u8(1..=100) }});
        let resources = &["cpu", "memory", "example.com/gpu"].map(&mut weighted)[..1 + seed as usize / 3 % 3];
        let shape =
            json!([{"utilization": 10, "score": random.0.u8(..=10)}, {"utilization": 73, "score": random.0.u8(..=10)}]);
        let kind = ["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"][seed as usize % 3];
        let strategy = json!({"type": kind, "resources": resources, "requestedToCapacityRatio": {"shape": shape}});
        spec.args.insert("NodeResourcesFit".into(), json!({"scoringStrategy": strategy}));
        spec.enable(registry().get("NodeResourcesFit").unwrap(), random.pick(&[1, 1, 7, 19, 20, -3, i32::MAX.into()]));
        // The two formulas of BalancedAllocation have kernels of their own.
        let registry = Registry::upstream(Features::of(random.pick(&[Release::V1_34, Release::V1_36])));
        let mut scheduler = Scheduler::new([Profile::new(spec, &registry).unwrap()].into(), Cluster::new(7));
        for index in 0..150 {
            let (name, size) = (format!("n{index}"), [(); 3].map(|()| amount(&mut random, 1 << 34)));
            let used = size.map(|size| amount(&mut random, size));
            scheduler.cluster.apply(
                decode(&with_amounts(node(&name), size, |b, name, amount| b.resource(name, amount)).build()).unwrap(),
            );
            scheduler.cluster.apply(
                decode(&with_amounts(pod(&name).on(&name), used, |b, name, amount| b.resource(name, amount)).build())
                    .unwrap(),
            );
        }
        for _ in 0..8 {
            let wanted = [(); 3].map(|()| if random.odds(40) { 0 } else { amount(&mut random, 100) });
            let pod = decode_pod(&with_amounts(pod("new"), wanted, |b, name, amount| b.resource(name, amount)).build());
            assert_eq!(scheduler.ranks(&pod, true), scheduler.ranks(&pod, false), "seed {seed}");

            let judged = scheduler.judge(&pod, None).nodes;
            let feasible = judged
                .iter()
                .filter(|node| node.is_feasible())
                .map(|node| scheduler.cluster.node(node.node).name().clone());
            assert_eq!(feasible.collect::<Vec<_>>(), scheduler.shortlist(&pod), "seed {seed}");
            let (plan, cluster) = scheduler.plan(&pod, None).unwrap();
            let mut sweep = Sweep::default();
            let best = cluster.all_nodes().iter().map(|node| plan.rank(cluster, node)).max();
            assert_eq!(sweep.groups(&plan, cluster, cluster.all_nodes()).iter().map(|group| group.rank).max(), best);
            for (node, &ceiling) in sweep.ceilings(&plan, cluster).unwrap_or_default().iter().enumerate().take(150) {
                let excess = i64::from(ceiling) - plan.rank(cluster, node);
                assert!(excess >= 0, "seed {seed}, node {node}");
                ceilings_seen += 1;
                ceilings_reached += usize::from(excess == 0);
            }
            for entry in crate::search::diagnose(&plan, cluster).unwrap().rejected {
                for node in entry.nodes.iter() {
                    assert_eq!(plan.check(cluster.view(node)), Err((entry.filter, entry.rejection)), "seed {seed}");
                }
            }
        }
    }
    assert!(ceilings_seen > 10_000 && ceilings_reached > ceilings_seen / 4, "{ceilings_reached} of {ceilings_seen}");
}
