//! Whole control planes: one to play with, and an older one to check against.

use anyhow::ensure;
use saihai_testbed::{ADMIN, ControlPlane, binaries, node, pod};
use serde_json::json;

use crate::cargo;

pub fn playground() -> anyhow::Result<()> {
    let (binary, plane) = (cargo::debug_binary()?, ControlPlane::options().try_start()?);
    let zoned = (1..=6).map(|number| node(&format!("node-{number}")).zone(["a", "b", "c"][number % 3]));
    let gpu = node("gpu-1").zone("a").resource("nvidia.com/gpu", "4").taint("nvidia.com/gpu", "present", "NoSchedule");
    plane.client().create_all(zoned.chain([gpu]).map(|node| node.build()));
    let _controllers =
        plane.controller_manager(&["deployment", "replicaset", "statefulset", "job", "garbagecollector"]);
    let _scheduler = cargo::schedule(&binary, &plane.scheduler_config(&json!({})));
    println!("export KUBECONFIG={}", plane.kubeconfig(ADMIN).display());
    println!("export PATH=\"$PATH:{}:{}\"", plane.binary("").display(), binary.with_file_name("").display());
    println!("\nThe nodes have no kubelets, so pods are bound but never run. Try:");
    println!("  kubectl create deployment web --image=nginx --replicas=5 && kubectl get pods -o wide");
    println!("\nPress Enter to stop.");
    Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
}

pub fn older() -> anyhow::Result<()> {
    let (binary, plane) = (cargo::debug_binary()?, ControlPlane::options().version(binaries::OLDER).try_start()?);
    let (api, scheduler) = (plane.client(), cargo::schedule(&binary, &plane.scheduler_config(&json!({}))));
    api.create_all([node("n1").build(), pod("fits").cpu("3").build(), pod("large").cpu("8").build()]);
    ensure!(api.wait_bound("fits") == "n1" && api.wait_unschedulable("large").contains("1 Insufficient cpu"));
    scheduler.wait_for_log("does not serve this kind");
    let explained = cargo::output(
        std::process::Command::new(binary).arg("explain").arg("--kubeconfig").arg(plane.kubeconfig(ADMIN)),
    )?;
    ensure!(explained.contains("default/large is Pending"), "{explained}");
    println!("saihai schedules on Kubernetes {}", binaries::OLDER);
    Ok(())
}
