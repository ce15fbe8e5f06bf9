//! Scheduling fields that are misspelt or misplaced, which a lenient `kubectl` drops without a word.

use serde_json::Value;

use crate::problem::Findings;
use crate::validate::Field;

const SCHEDULING: &str = "nodeSelector nodeName affinity tolerations topologySpreadConstraints priorityClassName \
    schedulerName schedulingGates runtimeClassName";

pub const METADATA: &str = "name namespace labels annotations generateName";

pub const POD_SPEC: &str = "nodeSelector nodeName affinity tolerations topologySpreadConstraints priorityClassName priority \
    schedulerName schedulingGates schedulingGroup runtimeClassName containers initContainers volumes resources resourceClaims \
    overhead preemptionPolicy hostNetwork hostname hostPID hostIPC";

pub const POD_GROUP: &str = "schedulingPolicy schedulingConstraints disruptionMode priority priorityClassName";
pub const CONTAINER: &str = "name image resources ports restartPolicy resizePolicy";

pub const SPREAD: &str =
    "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys";

/// Fields that are often one level off, and where they belong.
const HOMES: [(&str, &str); 5] = [
    (SCHEDULING, "in the pod's spec"),
    ("nodeAffinity podAffinity podAntiAffinity", "under affinity"),
    ("requests limits", "under a container's resources"),
    ("resources", "in a container"),
    ("matchLabels matchExpressions", "under a selector"),
];

/// Warns of each key in `object` that is nearly one of `known`, or belongs elsewhere.
pub fn check(findings: &mut Findings, object: &Field<'_>, known: &str) {
    let has = |list: &str, key: &str| list.split_whitespace().any(|name| name == key);
    for (key, field) in object.entries().filter(|(key, _)| !has(known, key)) {
        if let Some((_, home)) = HOMES.iter().find(|(names, _)| has(names, key)) {
            findings.ignore(field.path, format!("is ignored here; it belongs {home}"));
        } else if let Some(meant) = known.split_whitespace().find(|name| is_near(key, name)) {
            findings.ignore(field.path, format!("is not a field, and is ignored; did you mean {meant}?"));
        }
    }
}

/// Warns of each field of a custom resource that its schema lacks. The API server would prune it.
///
/// Of another project's kind we know only the fields that we read, so with `is_partial` only near misses count.
pub fn check_against_schema(findings: &mut Findings, field: &Field<'_>, schema: &Value, is_partial: bool) {
    for item in field.items() {
        check_against_schema(findings, &item, &schema["items"], is_partial);
    }
    // Without `properties` it is a map, whose keys are free.
    let Some(properties) = schema["properties"].as_object() else { return };
    for (key, inner) in field.entries() {
        if let Some(schema) = properties.get(key) {
            check_against_schema(findings, &inner, schema, is_partial);
            continue;
        }
        let hint = properties.keys().find(|name| is_near(key, name)).map(|meant| format!("; did you mean {meant}?"));
        if hint.is_some() || !is_partial {
            findings.ignore(inner.path, format!("is not a field, and is ignored{}", hint.unwrap_or_default()));
        }
    }
}

/// Whether `written` could be a slip for `name`.
pub fn is_near(written: &str, name: &str) -> bool {
    strsim::osa_distance(&written.to_lowercase(), &name.to_lowercase()) <= name.len().min(12) / 5
}
