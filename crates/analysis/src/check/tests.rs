//! Each node has 4 CPUs.

use saihai_config::Config;
use saihai_manifests::Loader;
use saihai_testbed::{pod, priority_class};
use serde_json::{Value, json};

use super::{Comparison, Outcome};
use crate::testing::{budget, deployment, nodes, policy, template, workload};
use crate::{WhatIf, World};

/// Each as `rule object line`. The change has one object on each line.
fn check(baseline: &[Value], change: &[Value]) -> Vec<String> {
    let mut loader = Loader::default();
    loader.add_stream("cluster.json", json!([nodes(&["a", "b", "c"]), baseline]).to_string().as_bytes());
    let mut changed = loader.fork();
    changed.add_stream("change.json", change.iter().map(|object| format!("{object}\n")).collect::<String>().as_bytes());
    let [before, mut after] = [loader, changed].map(|loader| loader.finish().unwrap());
    let change = &std::mem::take(&mut after.change);
    let outcome = |dump| Outcome::of(World::new(dump, &Config::default(), &WhatIf::default(), 0).unwrap());
    let (before, after) = (&mut outcome(before), &mut outcome(after));
    let found = Comparison { before, after, change }.regressions(&["pool-idle".into()]).unwrap();
    found.into_iter().map(|own| format!("{} {} {}", own.rule, own.object, own.location.unwrap().line)).collect()
}

fn web(cpu: &str, replicas: usize) -> Value {
    workload("Deployment", &template("web", cpu), json!({"replicas": replicas}))
}

#[test]
fn what_was_wrong_before_fails_no_change() {
    let mut stuck = workload("Deployment", &template("huge", "40"), json!({"replicas": 2}));
    let manifest = stuck.clone();
    stuck["metadata"]["uid"] = json!("huge");
    let strict = budget("web", json!({"maxUnavailable": 0}));
    let baseline =
        [deployment(&template("web", "1"), &["a", "a"]), vec![stuck, strict, pod("lost").cpu("9").build()]].concat();
    assert_eq!(check(&baseline, &[web("900m", 2), manifest.clone()]), [""; 0]);
    let mut larger = manifest;
    larger["spec"]["replicas"] = json!(3);
    assert_eq!(check(&baseline, &[web("1", 2), larger]), ["rollout-stuck Deployment default/huge 2"]);
}

#[test]
fn each_kind_of_harm_is_found_at_its_manifest() {
    let baseline = deployment(&template("web", "1"), &["a", "b"]);
    let quota = policy("ResourceQuota", json!({"hard": {"pods": "2"}}));
    let mut misspelt = web("1", 2);
    misspelt["spec"]["template"]["spec"]["toleration"] = json!([]);
    assert_eq!(check(&baseline, &[quota, web("1", 3)])[0], "pod-refused Deployment default/web 2");
    assert_eq!(check(&baseline, &[web("5", 2)])[0], "rollout-stuck Deployment default/web 1");
    assert_eq!(check(&baseline, &[pod("big").cpu("5").build()]), ["pod-pending Pod default/big 1"]);
    assert_eq!(check(&baseline, &[misspelt]), ["field-ignored Deployment default/web 1"]);
    assert_eq!(
        check(&baseline, &[web("1", 2), budget("web", json!({"minAvailable": "100%"}))]),
        ["node-undrainable Deployment default/web 2", "budget-allows-nothing PodDisruptionBudget default/web 2"]
    );
    let elsewhere = workload("CronJob", &template("x", "1"), json!({}));
    let cron = json!({"kind": "CronJob", "apiVersion": "batch/v1", "metadata": elsewhere["metadata"], "spec": {
        "suspend": true, "jobTemplate": {"spec": {"template": {"spec": template("x", "1").node_selector("pool", "gone")["spec"]}}},
    }});
    assert_eq!(check(&baseline, &[cron]), ["selector-matches-no-node CronJob default/x 1"]);
}

#[test]
fn a_preemption_is_laid_at_the_door_of_the_preemptor() {
    let baseline = [deployment(&template("web", "3"), &["a", "b", "c"]), vec![priority_class("high", 100)]].concat();
    let urgent = workload("Deployment", &template("urgent", "2").priority_class("high"), json!({}));
    let found = check(&baseline, &[budget("other", json!({"minAvailable": 0})), urgent]);
    assert_eq!(found[..2], ["rollout-stuck Deployment default/web 2", "pod-preempted Deployment default/urgent 2"]);
}
