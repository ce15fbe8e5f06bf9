//! What a receiver has been told, and what it has yet to be.

use std::collections::BTreeMap;

use saihai_objects::{Text, Time};
use serde::{Deserialize, Serialize};

use crate::board::Id;
use crate::{Alert, Board, Receiver};

/// Clusters keep these as JSON, so a field's name and meaning must stay as they are.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Told {
    #[serde(flatten)]
    pub alert: Alert,
    pub since: Time,
}

/// The alerts that a receiver has accepted, and has not heard the end of.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(from = "Vec<Told>", into = "Vec<Told>")]
pub struct Sent(BTreeMap<Id, Told>);

impl From<Vec<Told>> for Sent {
    fn from(all: Vec<Told>) -> Self {
        Self(all.into_iter().map(|told| (told.alert.id(), told)).collect())
    }
}

impl From<Sent> for Vec<Told> {
    fn from(sent: Sent) -> Self {
        sent.0.into_values().collect()
    }
}

/// The alerts of one rule in one namespace. Each list has the one that matters most first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub rule: Text,
    pub namespace: Text,
    pub started: Vec<Told>,
    pub lasting: Vec<Told>,
    pub ended: Vec<Told>,
}

impl Group {
    pub fn has_news(&self) -> bool {
        !self.started.is_empty() || !self.ended.is_empty()
    }

    pub fn firing(&self) -> impl Iterator<Item = &Told> {
        self.started.iter().chain(&self.lasting)
    }

    pub fn key(&self) -> (Text, Text) {
        (self.rule.clone(), self.namespace.clone())
    }
}

impl Sent {
    /// Those with new alerts first, and among them the one that matters most.
    pub(crate) fn groups(&self, board: &Board, receiver: &Receiver, now: Time) -> Vec<Group> {
        let mut groups = BTreeMap::new();
        let mut add = |told: Told, list: fn(&mut Group) -> &mut Vec<Told>| {
            let (rule, namespace, _) = told.alert.id();
            let group = groups.entry((rule.clone(), namespace.clone()));
            list(group.or_insert(Group { rule, namespace, ..Group::default() })).push(told);
        };
        for alert in board.alerts().filter(|alert| receiver.wants(alert) && !self.0.contains_key(&alert.id())) {
            add(Told { alert: alert.clone(), since: now }, |group| &mut group.started);
        }
        for (id, told) in &self.0 {
            if board.has_ended(id) || !receiver.wants(&told.alert) {
                add(told.clone(), |group| &mut group.ended);
            } else {
                // To Alertmanager, another severity would be another alert.
                let alert = Alert { severity: told.alert.severity, ..board.get(id).unwrap_or(&told.alert).clone() };
                add(Told { alert, since: told.since }, |group| &mut group.lasting);
            }
        }
        let mut groups = Vec::from_iter(groups.into_values());
        for group in &mut groups {
            for list in [&mut group.started, &mut group.lasting, &mut group.ended] {
                list.sort_by(|a, b| a.alert.rank(&b.alert));
            }
        }
        groups.sort_by(|a, b| match (a.started.first(), b.started.first()) {
            (Some(a), Some(b)) => a.alert.rank(&b.alert),
            (a, b) => b.is_some().cmp(&a.is_some()),
        });
        groups
    }

    pub(crate) fn note(&mut self, group: &Group) {
        self.0.extend(group.started.iter().map(|told| (told.alert.id(), told.clone())));
        for told in &group.ended {
            self.0.remove(&told.alert.id());
        }
    }
}
