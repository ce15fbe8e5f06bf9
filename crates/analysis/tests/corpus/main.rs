//! Replays what kube-scheduler answered on the clusters in `cases/`: feasible nodes, each plugin's scores, messages and
//! victims. The files at the top are of 1.34 with its default gates, and the folders are named for their releases.
//! `cargo xtask differential --record` remakes those of the releases that can be run.
//!
//! `CASE=spread-7 cargo test -p saihai-analysis --test corpus` replays one case. A case that fails is written out as
//! files for `saihai explain`.

mod gangs;
mod stories;

use std::path::{Path, PathBuf};

use anyhow::Context;
use saihai_analysis::explain::Question;
use saihai_analysis::{WhatIf, World};
use saihai_config::Config;
use saihai_engine::{Features, GateSetting, Release};
use saihai_manifests::{Loader, Options};
use saihai_testbed::corpus::{self, Case};
use serde_json::Value;

/// One wrong rule can spoil thousands of answers.
const DIFFERENCES_SHOWN: usize = 20;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus/cases")
}

/// No scheduler of the newest release has been recorded.
fn folders() -> impl Iterator<Item = PathBuf> {
    let recorded = Release::ALL.into_iter().filter(|release| *release < Release::V1_37);
    recorded.map(|release| folder().join(release.to_string())).chain([folder()])
}

fn features_of(case: &Case) -> anyhow::Result<Features> {
    let mut features = Features::of(case.release.as_deref().map(str::parse).transpose()?.unwrap_or_default());
    for (name, &is_on) in &case.feature_gates {
        let setting: GateSetting = format!("{name}={is_on}").parse()?;
        features = features.with(setting.gate().with_context(|| format!("{name} is not known"))?, is_on);
    }
    Ok(features)
}

/// What `saihai explain -o json` prints for the case.
fn explain(case: &Case) -> anyhow::Result<Value> {
    let registry = Config::default().registry.with_features(features_of(case)?);
    let config = match &case.config {
        Some(config) => Config::parse("config.json", config.to_string().as_bytes(), &registry)?,
        None => Config::upstream_default(&registry),
    };
    let mut loader = Loader::new(Options::default());
    loader.add_stream("cluster.json", case.cluster().as_bytes());
    let mut world = World::new(loader.finish()?, &config, &WhatIf::default(), 0)?;
    Ok(serde_json::to_value(world.explain(&Question::default())?)?)
}

/// A line for each difference from kube-scheduler.
fn replay(case: &Case) -> Vec<String> {
    assert!(!case.answers.is_empty(), "{} has no answers", case.name);
    let report = match explain(case) {
        Ok(report) => report,
        Err(error) => return vec![format!("{}: no report: {error:#}", case.name)],
    };
    let mut lines = Vec::new();
    for (pod, differences) in case.differences(&report) {
        lines.extend(differences.iter().map(|difference| format!("{}, pod {pod}: {difference}", case.name)));
    }
    lines
}

fn extracted_cases() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus")
}

#[derive(Default)]
struct Replayed {
    answers: usize,
    differences: Vec<String>,
}

fn replay_file(file: &Path, only_case: Option<&str>) -> Replayed {
    let mut replayed = Replayed::default();
    let cases = corpus::read(file).expect("a readable corpus");
    for case in cases.iter().filter(|case| only_case.is_none_or(|name| name == case.name)) {
        // The thread's name tells which case it was, should the engine panic.
        let differences = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name(case.name.clone());
            let outcome = thread.spawn_scoped(scope, || replay(case)).expect("a thread").join();
            outcome.unwrap_or_else(|_| vec![format!("{}: panicked", case.name)])
        });
        if !differences.is_empty() {
            case.extract(&extracted_cases().join(&case.name)).expect("a writable target folder");
        }
        replayed.answers += case.answers.len();
        replayed.differences.extend(differences);
    }
    replayed
}

#[test]
fn every_recorded_answer_of_kube_scheduler_is_ours() {
    let only_case = std::env::var("CASE").ok();
    let files = Vec::from_iter(folders().flat_map(|folder| corpus::files(&folder).expect("a corpus")));
    let replayed: Vec<Replayed> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            files.iter().map(|file| scope.spawn(|| replay_file(file, only_case.as_deref()))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a replayed file")).collect()
    });
    let answers: usize = replayed.iter().map(|file| file.answers).sum();
    assert!(answers > 0, "the corpus has no case {only_case:?}");
    let differences: Vec<String> = replayed.into_iter().flat_map(|file| file.differences).collect();
    assert!(
        differences.is_empty(),
        "{} differences in {answers} answers, starting with:\n{}\n\nCASE=NAME replays one case. Their files are in {}",
        differences.len(),
        differences[..differences.len().min(DIFFERENCES_SHOWN)].join("\n"),
        extracted_cases().display(),
    );
    println!("{answers} answers agree");
}

/// The nearest that a recording comes to 1.37: 1.36 with a gate that 1.37 turns on, and without two phrases.
#[test]
fn the_gates_that_1_37_turns_on_need_no_flag_there() {
    for family in ["csidriver", "storagescore", "taintrules"] {
        for mut case in corpus::read(&folder().join(format!("1.36/{family}{}", corpus::EXTENSION))).expect("a sample") {
            (case.release, case.feature_gates) = (Some("1.37".into()), Default::default());
            // Each was recorded with its own gate alone.
            case.feature_gates.extend((family != "storagescore").then(|| ("StorageCapacityScoring".into(), false)));
            for message in case.answers.values_mut().filter_map(|answer| answer.message.as_mut()) {
                *message = message.replace("no new claims to deallocate, ", "").replace("still not schedulable, ", "");
            }
            assert_eq!(replay(&case), [""; 0]);
        }
    }
}

#[test]
fn the_corpus_stays_small() {
    let bytes: u64 = folders().map(|folder| corpus::size(&folder).expect("a corpus")).sum();
    assert!(bytes <= corpus::MAX_BYTES, "the corpus takes {bytes} bytes");
}
