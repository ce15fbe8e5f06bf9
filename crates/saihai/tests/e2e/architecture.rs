//! Which crate may use which. `docs/architecture.md` gives the reasons.

use std::process::Command;

use serde_json::Value;

use crate::support::repository;

/// Each crate, and all of ours that it may depend on. Tests and benchmarks may use any.
const ALLOWED: &[(&str, &str)] = &[
    ("objects", ""),
    ("client", ""),
    ("testbed", ""),
    ("cel", "objects"),
    ("manifests", "objects"),
    ("runtime", "objects client"),
    ("lister", "objects client manifests"),
    ("engine", "objects cel"),
    ("extensions", "objects cel engine"),
    ("config", "objects manifests engine extensions"),
    ("analysis", "objects manifests engine extensions config"),
    ("economy", "objects manifests engine extensions analysis"),
    ("history", "objects client manifests economy"),
    ("alerts", "objects client manifests runtime"),
    ("advisor", "objects client manifests runtime lister config analysis economy history alerts"),
    ("live", "objects client runtime lister engine config"),
    ("console", "objects manifests engine extensions config analysis economy"),
    ("fleet", "objects client cel manifests runtime lister engine config analysis"),
    (
        "saihai",
        "objects client manifests runtime lister engine extensions config analysis economy history alerts advisor live console fleet",
    ),
    ("fuzz", "objects cel manifests"),
    ("xtask", "testbed"),
];

/// These decide without I/O, so that a test can replay any history.
const WITHOUT_IO: [&str; 8] = ["objects", "cel", "manifests", "engine", "extensions", "config", "analysis", "economy"];
const IO_CRATES: [&str; 5] = ["tokio", "hyper", "kube-client", "rustls", "tracing"];

fn packages() -> Vec<Value> {
    let mut command = Command::new(env!("CARGO"));
    let output = command.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(repository()).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    metadata["packages"].as_array().unwrap().clone()
}

/// Ours are named without their prefix.
fn name(package: &Value) -> &str {
    package["name"].as_str().unwrap().trim_start_matches("saihai-")
}

#[test]
fn crates_depend_only_on_what_they_may() {
    for package in &packages() {
        let user = name(package);
        let (_, allowed) = ALLOWED.iter().find(|(known, _)| *known == user).expect("every crate has a line in ALLOWED");
        let dependencies = package["dependencies"].as_array().unwrap();
        for dependency in dependencies.iter().filter(|dependency| dependency["kind"] != "dev") {
            let (used, is_ours) = (name(dependency), dependency["path"].is_string());
            assert!(!is_ours || allowed.split(' ').any(|known| known == used), "{user} must not depend on {used}");
            assert!(!(WITHOUT_IO.contains(&user) && IO_CRATES.contains(&used)), "{user} does no I/O, but uses {used}");
        }
    }
}
