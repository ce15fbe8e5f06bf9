//! Which of the model's findings are news.

use std::collections::BTreeSet;

use saihai_alerts::{Alert, Board};
use saihai_client::Client;
use saihai_history::records::{Record, RecordError, Records, Topic};
use saihai_objects::Text;

use super::alerting::{Found, Rule};

#[derive(Default)]
pub struct RiskWatcher {
    /// The audit's findings from the advisor's very first survey, for as long as they last.
    old_findings: Option<BTreeSet<String>>,
    /// The rules and subjects of the last survey.
    last_found: Option<BTreeSet<(Text, String)>>,
}

fn identity(alert: &Alert) -> (Text, String) {
    (alert.rule.clone(), alert.subject.clone())
}

impl RiskWatcher {
    pub async fn drop_old_findings(&mut self, client: &Client, found: &mut Found) -> Result<(), RecordError> {
        let records = Records(client);
        if self.old_findings.is_none() {
            records.read(Topic::Audit, None, |record| self.old_findings = Some(record.content)).await?;
        }
        let findings = found.entry(Rule::AuditFinding).or_default();
        let mut old = BTreeSet::from_iter(findings.iter().map(|alert| alert.subject.clone()));
        old.retain(|subject| self.old_findings.as_ref().is_none_or(|known| known.contains(subject)));
        findings.retain(|alert| !old.contains(&alert.subject));
        if self.old_findings.as_ref() != Some(&old) {
            records.write(Topic::Audit, Record { day: None, part: Text::default(), content: &old }).await?;
            self.old_findings = Some(old);
        }
        Ok(())
    }

    /// Keeps what two surveys in a row have found. In the middle of any rollout, a drain would stick for a moment.
    pub fn confirm(&mut self, mut found: Found, board: &Board) -> Found {
        let Some(mut before) = self.last_found.replace(found.values().flatten().map(identity).collect()) else {
            return Found::new();
        };
        before.extend(board.alerts().map(identity));
        found.values_mut().for_each(|alerts| alerts.retain(|alert| before.contains(&identity(alert))));
        found
    }
}
