//! A snapshot records how it was made, so that a part of a cluster never passes for the whole.

use saihai_objects::{Kind, MinorVersion, Time};
use serde_json::{Value, json};

use crate::{Dump, Warning};

/// What could not be listed.
const FORBIDDEN: &str = "saihai.dev/forbidden";
/// The format's version, whether the objects were listed from a cluster, that cluster's version, and the time.
/// The first format lacks it.
const SNAPSHOT: &str = "saihai.dev/snapshot";
const VERSION: u32 = 2;

/// The fields of a List, besides its type and its items, that [`Provenance::of`] reads.
pub(crate) const LIST_FIELDS: [&str; 3] = [FORBIDDEN, SNAPSHOT, "metadata"];

pub(crate) const KINDS_NOT_IN_FIRST_FORMAT: [&str; 4] =
    ["ResourceQuota", "HorizontalPodAutoscaler", "Rollout", "DeploymentConfig"];

/// The fields of a snapshot's List that say where the objects of `dump` came from.
pub(crate) fn record_provenance(dump: &Dump) -> Vec<(&'static str, Value)> {
    let mut fields = Vec::new();
    let record = |warning: &Warning| match warning {
        Warning::Forbidden { kind, resource, effect } => {
            Some(json!({"kind": kind.map(Kind::name), "resource": resource, "effect": effect}))
        }
        Warning::ForbiddenForSizing { resources } => Some(json!({"resource": resources, "onlyForSizing": true})),
        _ => None,
    };
    let records: Vec<Value> = dump.warnings.iter().filter_map(record).collect();
    if !records.is_empty() {
        fields.push((FORBIDDEN, records.into()));
    }
    // Saving an old snapshot again does not give it what it lacks.
    if !dump.warnings.contains(&Warning::OldSnapshot) {
        let mut record = json!({"version": VERSION, "listed": dump.is_listed});
        if let Some(version) = dump.server_version {
            record["serverVersion"] = version.to_string().into();
        }
        if let Some(time) = dump.taken_at {
            record["takenAt"] = json!(time);
        }
        fields.push((SNAPSHOT, record));
    }
    fields
}

pub(crate) struct Provenance {
    pub forbidden: Vec<Warning>,
    pub is_listed: bool,
    pub server_version: Option<MinorVersion>,
    pub taken_at: Option<Time>,
    /// The first format has no mark. But kubectl gives a List metadata, and people write its kind before its items.
    pub looks_like_first_format: bool,
}

impl Provenance {
    pub fn of(list: &Value, has_items_before_kind: bool) -> Self {
        let forbidden = list[FORBIDDEN].as_array().into_iter().flatten().map(|record| {
            let text = |field: &str| record[field].as_str().unwrap_or_default().to_owned();
            if record["onlyForSizing"] == true {
                return Warning::ForbiddenForSizing { resources: text("resource") };
            }
            let kind = Kind::BUILT_IN.iter().find(|kind| record["kind"] == kind.name()).copied();
            Warning::Forbidden { kind, resource: text("resource"), effect: text("effect") }
        });
        Self {
            forbidden: forbidden.collect(),
            is_listed: list[SNAPSHOT]["listed"] == true,
            server_version: list[SNAPSHOT]["serverVersion"].as_str().and_then(MinorVersion::parse),
            taken_at: list[SNAPSHOT]["takenAt"].as_str().and_then(|time| time.parse().ok()),
            looks_like_first_format: has_items_before_kind && list[SNAPSHOT].is_null() && list["metadata"].is_null(),
        }
    }
}
