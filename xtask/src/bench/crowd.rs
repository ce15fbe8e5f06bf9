//! Whether pods that fit nowhere slow the others.

use std::time::{Duration, Instant};

use anyhow::ensure;
use saihai_testbed::{Client, ControlPlane, namespace, node, pod, wait_for_within};
use serde_json::json;

use crate::cargo;

const STUCK_PODS: usize = 10_000;
const STUCK_SHAPES: usize = 1_000;
const BURST: usize = 1_000;
const ROUNDS: usize = 5;

pub fn run() -> anyhow::Result<()> {
    let (binary, plane) = (cargo::release_binary()?, ControlPlane::options().try_start()?);
    let (api, _scheduler) = (plane.client(), cargo::schedule(&binary, &plane.scheduler_config(&json!({}))));
    api.create_all((0..1000).map(|index| node(&format!("n{index}")).build()).chain([namespace("stuck")]));
    let alone = median_burst(api)?;

    let stuck = |index: usize| pod(&format!("stuck/p{index}")).cpu(&format!("{}m", 5000 + index % STUCK_SHAPES));
    api.create_all((0..STUCK_PODS).map(|index| stuck(index).build()));
    wait_for_within(Duration::from_secs(180), "the stuck pods' events", || {
        std::thread::sleep(Duration::from_secs(2));
        let count = api.list("/apis/events.k8s.io/v1/namespaces/stuck/events").len();
        if count >= STUCK_PODS { Ok(()) } else { Err(format!("{count} so far")) }
    });
    let crowded = median_burst(api)?;
    println!("{BURST} pods created and bound: {alone:.2?} alone, {crowded:.2?} beside {STUCK_PODS} that fit nowhere");
    Ok(())
}

/// Each burst follows the deletion of the last, which frees room and so concerns the stuck pods.
fn median_burst(api: &Client) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        let mut bound =
            api.watch(&format!("/api/v1/pods?labelSelector=round%3D{round}&fieldSelector=spec.nodeName!%3D"));
        let started = Instant::now();
        let replica = |index| pod(&format!("p{index}")).label("round", &round.to_string()).cpu("100m").build();
        api.create_all((0..BURST).map(replica));
        let seen = std::iter::from_fn(|| bound.next_within(Duration::from_secs(60))).take(BURST).count();
        ensure!(seen == BURST, "only {seen} pods were bound");
        times.push(started.elapsed());
        ensure!(api.request("DELETE", "/api/v1/namespaces/default/pods", None).is_success());
    }
    times.sort();
    Ok(times[ROUNDS / 2])
}
