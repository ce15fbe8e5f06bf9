//! The answer of `saihai check`, for a terminal and for the places that show a pull request's checks.

pub mod junit;
pub mod markdown;
pub mod sarif;

use std::io;

use saihai_analysis::audit::Severity;
use saihai_analysis::check::Regression;
use saihai_analysis::{Preamble, counted};
use saihai_economy::cost::CostChange;
use serde::Serialize;

use super::cost::dollars;
use super::{BAD, FAINT, GOOD, MAX_ROWS, PLAIN, Page, style_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub passed: bool,
    pub fail_on: Severity,
    /// How many objects the change has.
    pub objects: usize,
    pub findings: Vec<Regression>,
    /// The pods that are Pending without the change, and are not held against it.
    pub pending_before: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<CostChange>,
}

impl Verdict {
    fn headline(&self) -> String {
        let findings = counted(self.findings.len(), "finding");
        match (self.passed, self.findings.is_empty()) {
            (true, true) => format!("The change makes nothing worse ({} checked).", counted(self.objects, "object")),
            (true, false) => format!("The change passes, with {findings} below the severity {}.", self.fail_on.name()),
            (false, _) => format!("The change makes things worse: {findings}."),
        }
    }

    /// What is said after the findings.
    fn notes(&self) -> Vec<String> {
        let signed = |amount: f64| format!("{}{}", if amount.round() > 0.0 { "+" } else { "" }, dollars(amount));
        let cost = self.cost.iter().map(|cost| {
            let movers = Vec::from_iter(
                cost.workloads.iter().take(3).map(|own| format!("; {} {}", own.name, signed(own.per_month))),
            );
            let (change, after) = (signed(cost.after_per_month - cost.before_per_month), dollars(cost.after_per_month));
            format!("What pods request costs {change} a month, {after} in all{}.", movers.concat())
        });
        let pending = counted(self.pending_before, "pod");
        let old = (self.pending_before > 0).then(|| format!("Not counted: {pending} Pending already."));
        cost.chain(old).collect()
    }
}

/// The object, and what is wrong with it.
fn sentence(finding: &Regression) -> String {
    if finding.object.is_empty() { finding.message.clone() } else { format!("{}: {}", finding.object, finding.message) }
}

fn place(finding: &Regression) -> String {
    finding.location.as_ref().map(|location| format!("{}:{}", location.file, location.line)).unwrap_or_default()
}

pub fn write(page: &mut Page<'_>, verdict: &Verdict) -> io::Result<()> {
    page.line(if verdict.passed { GOOD } else { BAD }, verdict.headline())?;
    let most = page.at_most(MAX_ROWS);
    for finding in verdict.findings.iter().take(most) {
        let rest = format!(" {}  {}", finding.rule, place(finding));
        page.lead(style_of(finding.severity), format!("\n{}", finding.severity.name()), rest.trim_end())?;
        page.line(PLAIN, format!("  {}", sentence(finding)))?;
        if page.is_wide && !finding.nodes.is_empty() {
            page.line(FAINT, format!("  nodes: {}", finding.nodes.join(", ")))?;
        }
        finding.fix.iter().try_for_each(|fix| page.line(FAINT, format!("  fix: {fix}")))?;
    }
    page.more(verdict.findings.len().saturating_sub(most))?;
    verdict.notes().iter().try_for_each(|note| page.line(PLAIN, format!("\n{note}")))?;
    super::rules(page, &verdict.preamble)
}
