//! Memory under churn.

use std::process::Command;

use anyhow::ensure;
use saihai_testbed::{ControlPlane, node, pod};
use serde_json::json;

use crate::bench::{memory_mib, program};
use crate::cargo;

const ROUNDS: usize = 20;
const PODS_PER_ROUND: usize = 500;

pub fn run() -> anyhow::Result<()> {
    cargo::run(Command::new(program("saihai-analysis", "engine")?).args(["soak", "200"]))?;

    let (binary, plane) = (cargo::release_binary()?, ControlPlane::options().try_start()?);
    let (api, scheduler) = (plane.client(), cargo::schedule(&binary, &plane.scheduler_config(&json!({}))));
    api.create_all((0..100).map(|index| node(&format!("n{index}")).build()));
    let mut sizes = Vec::new();
    for round in 0..ROUNDS {
        let names = (0..PODS_PER_ROUND).map(|index| format!("p{round}-{index}"));
        api.create_all(names.map(|name| {
            pod(&name)
                .label(&name, "x")
                .one_per_node(&name, "x")
                .tolerate(&name)
                .set("spec.containers.0.image", &*name)
                .build()
        }));
        api.wait_all_bound();
        ensure!(api.request("DELETE", "/api/v1/namespaces/default/pods", None).is_success());
        sizes.push(memory_mib(scheduler.pid(), "VmRSS:"));
    }
    println!("live, after each {PODS_PER_ROUND} pods: {sizes:?} MiB");
    ensure!(sizes[ROUNDS - 1] <= sizes[ROUNDS / 3] + 3, "memory grew");
    Ok(())
}
