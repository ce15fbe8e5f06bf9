//! What each service is sent. Text from the cluster goes only where the service reads no markup.

use std::time::Duration;

use saihai_objects::Time;
use serde_json::{Value, json};

use crate::board::cut;
use crate::news::{Group, Told};
use crate::receivers::Service;
use crate::{Receiver, Severity};

/// Of one group, in a message for people.
const ALERTS_SHOWN: usize = 5;
const SLACK_SECTION_CHARACTERS: usize = 3000;
/// Teams takes about 28 KB in all. Its own wrapping needs some of that.
const TEAMS_BYTES: usize = 24_000;
const PAGERDUTY_SUMMARY_BYTES: usize = 1024;
const PAGERDUTY_ALERTS_SHOWN: usize = 50;
const DATADOG_TEXT_CHARACTERS: usize = 4000;
const DATADOG_KEY_CHARACTERS: usize = 100;
/// Alertmanager ends an alert by itself after this long, which leaves time for a new leader to take over.
const ALERTMANAGER_SECONDS: i64 = 900;

impl Service {
    /// The least time between two messages, by the service's rate limit.
    pub fn pace(self) -> Duration {
        Duration::from_millis(match self {
            Self::Slack | Self::Teams => 1000,
            Self::PagerDuty => 500,
            Self::Datadog | Self::Alertmanager => 100,
        })
    }

    /// How many of these groups go into the next message.
    pub fn batch_size(self, groups: &[Group]) -> usize {
        let most = match self {
            Self::Slack => 10,
            Self::Teams => {
                let fits = |count: &usize| teams(&groups[..*count], "").to_string().len() <= TEAMS_BYTES;
                (2..=groups.len().min(10)).take_while(fits).last().unwrap_or(1)
            }
            Self::PagerDuty | Self::Datadog => 1,
            Self::Alertmanager => usize::MAX,
        };
        most.min(groups.len())
    }
}

/// `None` if the service need not hear of it.
pub fn payload(receiver: &Receiver, key: &str, groups: &[Group], now: Time) -> Option<Value> {
    let cluster = &*receiver.cluster;
    // An incident stays open, and nobody is paged again, while any alert of its group holds.
    let of_incident = groups.first().filter(|group| !group.started.is_empty() || group.lasting.is_empty());
    match receiver.service {
        Service::Slack => Some(slack(groups, cluster)),
        Service::Teams => Some(teams(groups, cluster)),
        Service::PagerDuty => Some(pagerduty(of_incident?, cluster, key, now)),
        Service::Datadog => Some(datadog(of_incident?, cluster, now)),
        Service::Alertmanager => Some(alertmanager(groups, cluster, now)),
    }
}

impl Group {
    /// `None` once none of its alerts holds.
    fn severity(&self) -> Option<Severity> {
        self.firing().map(|told| told.alert.severity).max()
    }

    fn title(&self) -> String {
        let state = self.started.first().map_or("resolved", |told| told.alert.severity.name());
        let place = if self.namespace.is_empty() { "the cluster" } else { &self.namespace };
        format!("{} in {place}: {state}", self.rule)
    }

    /// What has started and what has ended.
    fn lines(&self) -> Vec<String> {
        let mut lines = abridged(&self.started, ALERTS_SHOWN, describe);
        lines.extend(abridged(&self.ended, ALERTS_SHOWN, |told| format!("Resolved: {}", told.alert.subject)));
        lines.extend((!self.lasting.is_empty()).then(|| format!("{} more from before", self.lasting.len())));
        lines
    }
}

fn describe(Told { alert, .. }: &Told) -> String {
    let fix = if alert.fix.is_empty() { String::new() } else { format!(" Fix: {}", alert.fix) };
    format!("{}: {}{fix}", alert.subject, alert.summary)
}

fn abridged(all: &[Told], most: usize, line: impl Fn(&Told) -> String) -> Vec<String> {
    let rest = (all.len() > most).then(|| format!("and {} more", all.len() - most));
    all.iter().take(most).map(line).chain(rest).collect()
}

fn heading(groups: &[Group], cluster: &str) -> String {
    let started: usize = groups.iter().map(|group| group.started.len()).sum();
    let ended: usize = groups.iter().map(|group| group.ended.len()).sum();
    format!("saihai on {cluster}: {started} new, {ended} resolved")
}

fn slack(groups: &[Group], cluster: &str) -> Value {
    let plain = |text: &str| {
        let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        json!({"type": "plain_text", "text": cut(&escaped, SLACK_SECTION_CHARACTERS), "emoji": false})
    };
    let heading = heading(groups, cluster);
    let mut blocks = Vec::new();
    for group in groups {
        blocks.push(json!({"type": "header", "text": plain(&group.title())}));
        blocks.push(json!({"type": "section", "text": plain(&group.lines().join("\n"))}));
    }
    blocks.push(json!({"type": "context", "elements": [plain(&heading)]}));
    json!({"text": heading, "blocks": blocks})
}

/// A TextBlock reads Markdown, and a TextRun does not. Both fill in `{{DATE(…)}}`.
fn teams(groups: &[Group], cluster: &str) -> Value {
    let block = |text: &str, weight: &str| {
        let text = text.replace("{{", "{ {");
        let text = &text[..text.floor_char_boundary(TEAMS_BYTES / (4 * ALERTS_SHOWN))];
        json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, "weight": weight}]})
    };
    let mut body = vec![block(&heading(groups, cluster), "Default")];
    for group in groups {
        body.push(block(&group.title(), "Bolder"));
        body.extend(group.lines().iter().map(|line| block(line, "Default")));
    }
    let schema = "http://adaptivecards.io/schemas/adaptive-card.json";
    let card = json!({"$schema": schema, "type": "AdaptiveCard", "version": "1.4", "body": body});
    let attachment =
        json!({"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card});
    json!({"type": "message", "attachments": [attachment]})
}

fn pagerduty(group: &Group, cluster: &str, key: &str, now: Time) -> Value {
    let dedup_key = format!("saihai/{cluster}/{}/{}", group.rule, group.namespace);
    let (Some(first), Some(severity)) = (group.started.first(), group.severity()) else {
        return json!({"routing_key": key, "event_action": "resolve", "dedup_key": dedup_key});
    };
    let summary = format!("{}: {}: {}", group.rule, first.alert.subject, first.alert.summary);
    let firing = Vec::from_iter(group.firing().cloned());
    json!({
        "routing_key": key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "payload": {
            "summary": summary[..summary.floor_char_boundary(PAGERDUTY_SUMMARY_BYTES)],
            "source": cluster,
            "severity": severity.name(),
            "timestamp": now,
            "group": group.namespace,
            "class": group.rule,
            "custom_details": {"alerts": abridged(&firing, PAGERDUTY_ALERTS_SHOWN, describe)},
        },
    })
}

fn datadog(group: &Group, cluster: &str, now: Time) -> Value {
    // `@name` would notify somebody, and `%%%` would turn Markdown on.
    let text = group.lines().join("\n").replace('@', "＠").replace("%%", "% %");
    let mut tags = vec![format!("kube_cluster_name:{cluster}"), format!("saihai_rule:{}", group.rule)];
    tags.extend((!group.namespace.is_empty()).then(|| format!("kube_namespace:{}", group.namespace)));
    json!({
        "title": format!("{} on {cluster}", group.title()),
        "text": cut(&text, DATADOG_TEXT_CHARACTERS),
        "alert_type": match group.severity() {
            Some(Severity::Critical) => "error",
            Some(severity) => severity.name(),
            None => "success",
        },
        "priority": "normal",
        "aggregation_key": cut(&format!("{}/{}/{cluster}", group.rule, group.namespace), DATADOG_KEY_CHARACTERS),
        "date_happened": now.0,
        "tags": tags,
    })
}

fn alertmanager(groups: &[Group], cluster: &str, now: Time) -> Value {
    let entry = |Told { alert, since }: &Told, ends: Time| {
        let mut labels = json!({
            "alertname": format!("Saihai{}", alert.rule),
            "severity": alert.severity.name(),
            "cluster": cluster,
            "subject": alert.subject,
        });
        if !alert.namespace.is_empty() {
            labels["namespace"] = json!(alert.namespace);
        }
        let annotations = json!({"summary": alert.summary, "description": alert.fix});
        json!({"labels": labels, "annotations": annotations, "startsAt": ends.min(*since), "endsAt": ends})
    };
    let firing = groups.iter().flat_map(Group::firing).map(|told| entry(told, Time(now.0 + ALERTMANAGER_SECONDS)));
    firing.chain(groups.iter().flat_map(|group| &group.ended).map(|told| entry(told, now))).collect()
}
