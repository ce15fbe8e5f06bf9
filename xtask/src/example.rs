//! Remakes the cluster of `examples/platform`: a snapshot of what the real controllers and scheduler made of its charts.

use std::process::Command;

use saihai_testbed::platform::Platform;
use saihai_testbed::{ADMIN, corpus};
use serde_json::Value;

use crate::cargo;

const FILE: &str = "examples/platform/cluster.json.gz";
const DEFAULT_TOLERATION_SECONDS: u32 = 300;

pub fn run() -> anyhow::Result<()> {
    let (binary, platform) = (cargo::debug_binary()?, Platform::start(DEFAULT_TOLERATION_SECONDS));
    let kubeconfig = platform.plane.kubeconfig(ADMIN);
    let mut snapshot: Value =
        serde_json::from_str(&cargo::output(Command::new(binary).args(["snapshot", "--kubeconfig"]).arg(kubeconfig))?)?;
    // The answers would show its age, and so differ from day to day.
    snapshot["saihai.dev/snapshot"].as_object_mut().and_then(|record| record.remove("takenAt"));
    corpus::write(&cargo::root().join(FILE), &[snapshot])?;
    println!("wrote {FILE}; `UPDATE_EXAMPLES=1 cargo xtask test examples` brings its page up to date");
    Ok(())
}
