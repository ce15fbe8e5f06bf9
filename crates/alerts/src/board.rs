//! The alerts that hold just now.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use saihai_objects::Text;
use serde::{Deserialize, Serialize};

/// It bounds what is stored and sent when a whole cluster goes wrong at once.
const MAX_ALERTS_OF_A_RULE: usize = 500;
const MAX_SUBJECT_CHARACTERS: usize = 400;
const MAX_TEXT_CHARACTERS: usize = 600;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// Clusters keep these as JSON, so a field's name and meaning must stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Alert {
    /// A name in camel case, such as `PodPending`.
    pub rule: Text,
    /// Empty if it is about the whole cluster.
    pub namespace: Text,
    /// What it is about. With the rule and the namespace, it tells this alert from others.
    pub subject: String,
    pub severity: Severity,
    pub summary: String,
    /// What to do. It may be empty.
    pub fix: String,
    /// Pods or dollars. It ranks the alerts of one severity.
    pub impact: f64,
}

/// The rule, the namespace and the subject.
pub(crate) type Id = (Text, Text, String);

/// At most so many characters, with an ellipsis for what is cut.
pub(crate) fn cut(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most - 1).chain(['…']).collect(),
        false => text.into(),
    }
}

/// A line break in a name could pass for a line of ours.
fn one_line(text: &str, most: usize) -> String {
    cut(&text.replace(|letter: char| letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}'), " "), most)
}

impl Alert {
    pub(crate) fn id(&self) -> Id {
        (self.rule.clone(), self.namespace.clone(), self.subject.clone())
    }

    /// The one that matters most comes first.
    pub(crate) fn rank(&self, other: &Self) -> Ordering {
        other.severity.cmp(&self.severity).then(other.impact.total_cmp(&self.impact))
    }

    fn bounded(self) -> Self {
        Self {
            subject: one_line(&self.subject, MAX_SUBJECT_CHARACTERS),
            summary: one_line(&self.summary, MAX_TEXT_CHARACTERS),
            fix: one_line(&self.fix, MAX_TEXT_CHARACTERS),
            ..self
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Board {
    alerts: BTreeMap<Id, Alert>,
    /// Those that the last report of their rule left out.
    fading: BTreeSet<Id>,
    /// After a restart, an alert can't be said to have ended until its rule has been checked twice.
    checks: BTreeMap<Text, u8>,
}

impl Board {
    /// Takes all that a rule finds. An alert ends once two reports in a row lack it, so that one blink does not resend it.
    pub fn report(&mut self, rule: &str, found: impl IntoIterator<Item = Alert>) {
        let mut found = Vec::from_iter(found.into_iter().map(Alert::bounded));
        found.sort_by(Alert::rank);
        // One that has been told of keeps its place, or it would seem to have ended.
        found.sort_by_cached_key(|alert| !self.alerts.contains_key(&alert.id()));
        found.truncate(MAX_ALERTS_OF_A_RULE);
        let found = BTreeMap::from_iter(found.into_iter().rev().map(|alert| (alert.id(), alert)));

        let Self { alerts, fading, checks } = self;
        alerts.retain(|id, _| id.0 != rule || found.contains_key(id) || fading.insert(id.clone()));
        fading.retain(|id| alerts.contains_key(id) && !found.contains_key(id));
        alerts.extend(found);
        checks.entry(rule.into()).and_modify(|count| *count = 2).or_insert(1);
    }

    pub fn alerts(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.values()
    }

    pub(crate) fn get(&self, id: &Id) -> Option<&Alert> {
        self.alerts.get(id)
    }

    pub(crate) fn has_ended(&self, id: &Id) -> bool {
        self.checks.get(&id.0) == Some(&2) && !self.alerts.contains_key(id)
    }
}
