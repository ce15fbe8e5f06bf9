//! Replays what kube-scheduler 1.36 did with each group in `gangs/`, alone and for one cycle.

use std::collections::BTreeMap;
use std::path::Path;

use saihai_analysis::{WhatIf, World};
use saihai_config::Config;
use saihai_engine::gangs::GangDecision;
use saihai_engine::{Decision, Features, GateSetting, Release};
use saihai_manifests::Loader;
use saihai_testbed::corpus;
use serde_json::{Value, json};

fn world_of(case: &Value) -> anyhow::Result<World> {
    let mut features = Features::of(Release::V1_36);
    for (name, is_on) in case["featureGates"].as_object().into_iter().flatten() {
        let setting: GateSetting = format!("{name}={is_on}").parse()?;
        features = features.with(setting.gate().expect("a known gate"), setting.is_on);
    }
    let config = Config::upstream_default(&Config::default().registry.with_features(features));
    let mut loader = Loader::default();
    loader.add_stream("cluster.json", case["objects"].to_string().as_bytes());
    Ok(World::new(loader.finish()?, &config, &WhatIf::default(), 0)?)
}

fn sorted(names: impl Iterator<Item = String>) -> Value {
    let mut names = Vec::from_iter(names);
    names.sort();
    names.into()
}

/// In the shape of a recorded answer.
fn answer(GangDecision { seats, left, clearance, .. }: GangDecision) -> Value {
    let mut messages = BTreeMap::<String, usize>::new();
    for (_, decision) in left {
        let Decision::Unschedulable(failure) = decision else { panic!("a member has an error") };
        *messages.entry(failure.message).or_default() += 1;
    }
    let victims = clearance.iter().flat_map(|own| &own.victims).map(|victim| victim.meta.key().to_string());
    json!({"nodes": sorted(seats.iter().map(|seat| seat.placement.node.to_string())), "victims": sorted(victims), "messages": messages})
}

#[test]
fn every_recorded_group_gets_the_same_nodes_victims_and_messages() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus/gangs");
    let (mut groups, mut differences) = (0, Vec::new());
    for case in corpus::files(&folder).unwrap().iter().flat_map(|file| corpus::read_lines::<Value>(file).unwrap()) {
        let mut world = world_of(&case).unwrap();
        for (name, recorded) in case["groups"].as_object().unwrap() {
            let gang_of = |pod: &_| world.gang_of(pod).filter(|id| id.to_string() == *name);
            let (ids, members): (Vec<_>, Vec<_>) =
                world.pending.iter().filter_map(|pod| Some((gang_of(pod)?, pod.clone()))).unzip();
            let ours = world.scheduler.decide_gang(&ids[0], &members, true).map_or(json!({"held": true}), answer);
            let differs = |field: &&str| match *field {
                "held" => ours[field].is_null() != recorded[field].is_null(),
                "victims" if recorded["held"].is_null() => ours[field] != *recorded.get(field).unwrap_or(&json!([])),
                _ => !recorded[field].is_null() && ours[field] != recorded[field],
            };
            let wrong = ["held", "nodes", "victims", "messages"].into_iter().filter(differs);
            differences.extend(
                wrong.map(|field| {
                    format!("{} {name}: {}, but recorded: {}", case["name"], ours[field], recorded[field])
                }),
            );
            groups += 1;
        }
    }
    assert!(groups > 150 && differences.is_empty(), "of {groups} groups:\n{}", differences.join("\n"));
}
