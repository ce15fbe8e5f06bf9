//! kube-scheduler's answers as data: how they are stored, and how a report of `saihai explain` is held against them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The corpus lives in the repository, where every recording stays in the history.
pub const MAX_BYTES: u64 = 2_000_000;

/// A file holds one family of cases, one case on each line.
pub const EXTENSION: &str = ".jsonl.gz";

/// A cluster with pending pods, each of which is judged alone.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    /// The scheduler's minor version, such as `1.36`, unless it is 1.34.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// Those that differ from the release's defaults.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    /// A KubeSchedulerConfiguration, unless the defaults apply.
    pub config: Option<Value>,
    /// Those with a uid are as the API server stored them, and the others as a person writes them.
    pub objects: Vec<Value>,
    /// For each pending pod, by `namespace/name`.
    pub answers: BTreeMap<String, Answer>,
}

impl Case {
    /// The objects as one List.
    pub fn cluster(&self) -> String {
        json!({"apiVersion": "v1", "kind": "List", "items": self.objects}).to_string()
    }

    /// The flag that gives saihai or a program of Kubernetes the case's gates, if it has any.
    pub fn gates_flag(&self) -> Option<String> {
        let settings = Vec::from_iter(self.feature_gates.iter().map(|(name, is_on)| format!("{name}={is_on}")));
        (!settings.is_empty()).then(|| format!("--feature-gates={}", settings.join(",")))
    }

    /// Writes `cluster.json` and `config.json` for `saihai explain`, and `answers.json`.
    pub fn extract(&self, folder: &Path) -> std::io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("cluster.json"), self.cluster())?;
        if let Some(config) = &self.config {
            fs::write(folder.join("config.json"), format!("{config:#}"))?;
        }
        fs::write(folder.join("answers.json"), format!("{:#}", json!(self.answers)))
    }

    /// The pods for which the report of `saihai explain -o json` differs from the answers, and how.
    pub fn differences(&self, report: &Value) -> BTreeMap<&str, Vec<String>> {
        let name = |pod: &Value| format!("{}/{}", text(&pod["namespace"]), text(&pod["name"]));
        let explained: BTreeMap<String, &Value> =
            report["pods"].as_array().into_iter().flatten().map(|pod| (name(pod), pod)).collect();
        let mut by_pod = BTreeMap::new();
        for (pod, answer) in &self.answers {
            let differences = match explained.get(pod) {
                Some(explained) => answer.differences(explained),
                None => vec!["saihai's report leaves it out".to_owned()],
            };
            if !differences.is_empty() {
                by_pod.insert(pod.as_str(), differences);
            }
        }
        by_pod
    }
}

pub fn is_pending(object: &Value) -> bool {
    object["kind"] == "Pod" && text(&object["spec"]["nodeName"]).is_empty()
}

/// A pod's `namespace/name`.
pub fn key(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    format!("{}/{}", metadata["namespace"].as_str().unwrap_or("default"), text(&metadata["name"]))
}

/// The string, or an empty one for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Each plugin's weighted score on one node. Zeros are left out.
pub type Scores = BTreeMap<String, i64>;

/// What a scheduler makes of one pod.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    /// The nodes that pass the filters, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub feasible: Vec<String>,
    /// By node. kube-scheduler scores nothing when only one node is feasible.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scores: BTreeMap<String, Scores>,
    /// The message of the PodScheduled condition, when no node is feasible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Preemption {
    pub node: String,
    /// As `namespace/name`, sorted.
    pub victims: Vec<String>,
}

impl Answer {
    /// The nodes that tie for the highest total.
    pub fn best_nodes(&self) -> Vec<&str> {
        let total = |node: &String| self.scores.get(node).map_or(0, |scores| scores.values().sum::<i64>());
        let highest = self.feasible.iter().map(total).max();
        self.feasible.iter().filter(|node| Some(total(node)) == highest).map(String::as_str).collect()
    }

    /// What differs between this answer of kube-scheduler's and an entry of `pods` in saihai's JSON report.
    pub fn differences(&self, explained: &Value) -> Vec<String> {
        let ours = match ExplainedPod::deserialize(explained) {
            Ok(ours) => ours,
            Err(error) => return vec![format!("saihai's report is unreadable: {error}")],
        };
        let mut differences = Vec::new();
        let mut compare = |what: &str, ours: String, theirs: String| {
            if ours != theirs {
                differences.push(format!("{what}: saihai has {ours}, kube-scheduler {theirs}"));
            }
        };

        let feasible: BTreeMap<&String, &Scores> =
            ours.nodes.iter().filter(|node| node.feasible).map(|node| (&node.name, &node.scores)).collect();
        // After a plugin's error kube-scheduler tells nothing of the nodes.
        if !self.message.as_deref().is_some_and(|message| message.starts_with("running ")) {
            compare("feasible nodes", format!("{:?}", feasible.keys()), format!("{:?}", self.feasible));
        }
        for (node, their_scores) in &self.scores {
            let Some(our_scores) = feasible.get(node) else { continue };
            let plugins: BTreeSet<&String> = our_scores.keys().chain(their_scores.keys()).collect();
            for plugin in plugins {
                let score = |scores: &Scores| scores.get(plugin).unwrap_or(&0).to_string();
                compare(&format!("{plugin}'s score on {node}"), score(our_scores), score(their_scores));
            }
        }
        let [our_message, their_message] =
            [&ours.message, &self.message].map(|message| message.as_deref().map(stable_part));
        compare("message", format!("{our_message:?}"), format!("{their_message:?}"));
        let mut preemption = ours.preemption.clone();
        if let Some(preemption) = &mut preemption {
            preemption.victims.sort();
        }
        compare("preemption", format!("{preemption:?}"), format!("{:?}", self.preemption));

        let best = self.best_nodes();
        if !ours.node.as_deref().map_or(best.is_empty(), |node| best.contains(&node)) {
            differences.push(format!("node: saihai has {:?}, kube-scheduler one of {best:?}", ours.node));
        }
        differences
    }
}

/// Nodes are filtered in parallel, so chance decides whose device an error names.
fn stable_part(message: &str) -> &str {
    message.split_once(": cannot add device ").map_or(message, |(start, _)| start)
}

#[derive(Deserialize)]
struct ExplainedPod {
    node: Option<String>,
    message: Option<String>,
    preemption: Option<Preemption>,
    nodes: Vec<ExplainedNode>,
}

#[derive(Deserialize)]
struct ExplainedNode {
    name: String,
    feasible: bool,
    #[serde(default)]
    scores: Scores,
}

/// The corpus's files, of which there must be some.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("no corpus in {}", folder.display()))? {
        files.push(entry?.path());
    }
    files.retain(|file| file.to_string_lossy().ends_with(EXTENSION));
    files.sort();
    ensure!(!files.is_empty(), "no corpus in {}", folder.display());
    Ok(files)
}

/// The corpus's size in bytes.
pub fn size(folder: &Path) -> Result<u64> {
    files(folder)?.iter().map(|file| Ok(fs::metadata(file)?.len())).sum()
}

pub fn read(file: &Path) -> Result<Vec<Case>> {
    read_lines(file)
}

/// A file of gzipped JSON lines, of which there must be some.
pub fn read_lines<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>> {
    let read_cases = || -> Result<Vec<T>> {
        let lines = BufReader::new(GzDecoder::new(File::open(file)?)).lines();
        lines.map(|line| Ok(serde_json::from_str(&line?)?)).collect()
    };
    let cases = read_cases().with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!cases.is_empty(), "{} has no cases", file.display());
    Ok(cases)
}

pub fn write(file: &Path, cases: &[impl Serialize]) -> Result<()> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::best());
    for case in cases {
        writeln!(packed, "{}", serde_json::to_string(case)?)?;
    }
    fs::write(file, packed.finish()?).with_context(|| format!("cannot write {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_an_answer_is_compared() {
        let answer = json!({"feasible": ["a", "b"], "scores": {"a": {"Fit": 7}, "b": {"Fit": 3, "Images": 2}}});
        let answer = Answer::deserialize(answer).unwrap();
        let report = json!({"node": "a", "message": null, "preemption": null, "nodes": [
            {"name": "a", "feasible": true, "scores": {"Fit": 7, "Images": 0}},
            {"name": "b", "feasible": true, "scores": {"Fit": 3, "Images": 2}},
            {"name": "c", "feasible": false},
        ]});
        assert_eq!(answer.differences(&report), [""; 0]);

        let mistakes = [
            ("/nodes/2/feasible", json!(true), "feasible nodes:"),
            ("/nodes/1/feasible", json!(false), "feasible nodes:"),
            ("/nodes/0/scores/Images", json!(1), "Images's score on a: saihai has 1, kube-scheduler 0"),
            ("/nodes/1/scores", json!({"Fit": 3}), "Images's score on b: saihai has 0, kube-scheduler 2"),
            ("/node", json!("b"), "node:"),
            ("/node", json!(null), "node:"),
            ("/message", json!("no room"), "message:"),
            ("/preemption", json!({"node": "c", "victims": ["default/web"]}), "preemption:"),
            ("/nodes", json!(null), "saihai's report is unreadable"),
        ];
        for (field, value, expected) in mistakes {
            let mut wrong = report.clone();
            *wrong.pointer_mut(field).unwrap() = value;
            let differences = answer.differences(&wrong);
            assert!(matches!(&differences[..], [only] if only.starts_with(expected)), "{field}: {differences:?}");
        }
    }

    #[test]
    fn a_missing_or_empty_corpus_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        assert!(files(&folder.path().join("absent")).is_err());
        assert!(files(folder.path()).is_err());
        let file = folder.path().join(format!("empty{EXTENSION}"));
        write(&file, &Vec::<Case>::new()).unwrap();
        assert!(read(&file).is_err());
    }
}
