//! SARIF 2.1.0, from which code scanning annotates the lines of a pull request.

use std::collections::BTreeSet;
use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use saihai_analysis::audit::Severity;
use saihai_analysis::check::Regression;
use saihai_manifests::Location;
use serde_json::{Value, json};

use super::{Verdict, sentence};

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn location(Location { file, line }: &Location) -> Value {
    let path = utf8_percent_encode(file.trim_start_matches("./"), NOT_IN_A_PATH);
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    json!({"physicalLocation": {"artifactLocation": {"uri": format!("{scheme}{path}")}, "region": {"startLine": line}}})
}

fn result(finding: &Regression) -> Value {
    let fix = finding.fix.as_ref().map(|fix| format!(" (fix: {fix})")).unwrap_or_default();
    // Brackets would make a link.
    let text = format!("{}{fix}", sentence(finding)).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({
        "ruleId": finding.rule,
        "level": if finding.severity == Severity::Info { "note" } else { finding.severity.name() },
        "message": {"text": text},
        "locations": Value::from_iter(finding.location.iter().map(location)),
    })
}

pub fn write(out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
    let rules = BTreeSet::from_iter(verdict.findings.iter().map(|finding| finding.rule));
    let rules = Value::from_iter(rules.into_iter().map(|rule| json!({"id": rule})));
    let run = json!({
        "tool": {"driver": {"name": "saihai", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "results": Value::from_iter(verdict.findings.iter().map(result)),
    });
    let schema = "https://json.schemastore.org/sarif-2.1.0.json";
    writeln!(out, "{:#}", json!({"$schema": schema, "version": "2.1.0", "runs": [run]}))
}
