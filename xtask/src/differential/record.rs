//! Remakes the corpus from the real kube-scheduler.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use saihai_testbed::ControlPlane;
use saihai_testbed::corpus::{self, Answer, Case, is_pending, key};

use super::judge::Judge;
use super::oracle::Oracle;
use crate::cargo;

const FOLDER: &str = "crates/analysis/tests/corpus/cases";

/// The family that the random clusters go into.
const GENERATED: &str = "generated";

/// With no `families`, all are recorded. Another release, or one with other gates, has only the random clusters.
pub fn run(judge: &Judge, generated: Vec<Case>, families: &[String], first: Option<usize>) -> anyhow::Result<()> {
    let mut folder = cargo::root().join(FOLDER);
    let mut files = BTreeSet::new();
    if !judge.is_default() {
        ensure!(families.is_empty(), "--family is for the default release and gates");
        folder.push(judge.release());
        std::fs::create_dir_all(&folder)?;
    } else if families.is_empty() {
        files.extend(corpus::files(&folder)?);
    }
    let file_of = |family: &str| folder.join(format!("{family}{}", corpus::EXTENSION));
    files.extend(families.iter().map(|family| file_of(family)));
    files.extend(families.is_empty().then(|| file_of(GENERATED)));
    let plane = judge.start_for(generated.first().context("there is no seed")?)?;
    for file in files {
        let is_generated = file == file_of(GENERATED);
        let stored = if is_generated && !file.exists() { Vec::new() } else { corpus::read(&file)? };
        let mut cases = stored.clone();
        if is_generated {
            merge(&mut cases, &generated);
        }
        for case in cases.iter_mut().take(first.unwrap_or(usize::MAX)) {
            record(&plane, case)?;
        }
        cases.retain(|case| !case.answers.is_empty());
        if cases != stored {
            corpus::write(&file, &cases)?;
            println!("wrote {}", file.display());
        }
    }
    println!("{} takes {} bytes", folder.display(), corpus::size(&folder)?);
    Ok(())
}

/// Adds the new cases, and replaces a stored case that differs from what its seed makes.
fn merge(cases: &mut Vec<Case>, generated: &[Case]) {
    for new in generated {
        match cases.iter_mut().find(|case| case.name == new.name) {
            Some(case) if case.objects == new.objects && case.config == new.config => {}
            Some(case) => *case = new.clone(),
            None => cases.push(new.clone()),
        }
    }
}

/// Keeps an answer once kube-scheduler has given it twice, since it breaks some ties at random. A pod that gets
/// different answers is left out.
fn record(plane: &ControlPlane, case: &mut Case) -> anyhow::Result<()> {
    let mut answers = ask(plane, case)?;
    let asked = answers.len();
    if answers != case.answers {
        let again = ask(plane, case)?;
        answers.retain(|pod, answer| again.get(pod) == Some(answer));
    }
    let unchanged = answers.iter().filter(|(pod, answer)| case.answers.get(*pod) == Some(answer)).count();
    let (new, unstable) = (answers.len() - unchanged, asked - answers.len());
    println!("{}: {unchanged} answers as recorded, {new} new or changed, {unstable} unstable", case.name);
    case.objects.retain(|object| !is_pending(object) || answers.contains_key(&key(object)));
    case.answers = answers;
    Ok(())
}

fn ask(plane: &ControlPlane, case: &Case) -> anyhow::Result<BTreeMap<String, Answer>> {
    let mut oracle = Oracle::start(plane, case)?;
    let answers = oracle.ask_each_alone(case)?;
    oracle.stop(case);
    Ok(answers)
}
