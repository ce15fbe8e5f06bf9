//! Scheduling fields that are misspelt or misplaced, which a lenient `kubectl` drops without a word.

use crate::problem::Findings;
use crate::validate::Field;

const SCHEDULING: &str = "nodeSelector nodeName affinity tolerations topologySpreadConstraints priorityClassName \
    schedulerName schedulingGates runtimeClassName";

pub const METADATA: &str = "name namespace labels annotations generateName";

pub const POD_SPEC: &str = "nodeSelector nodeName affinity tolerations topologySpreadConstraints priorityClassName priority \
    schedulerName schedulingGates schedulingGroup runtimeClassName containers initContainers volumes resources resourceClaims \
    overhead preemptionPolicy hostNetwork hostname hostPID hostIPC";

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
        let is_near =
            |name: &&str| strsim::osa_distance(&key.to_lowercase(), &name.to_lowercase()) <= name.len().min(12) / 5;
        if let Some((_, home)) = HOMES.iter().find(|(names, _)| has(names, key)) {
            findings.warn(field.path, format!("is ignored here; it belongs {home}"));
        } else if let Some(meant) = known.split_whitespace().find(is_near) {
            findings.warn(field.path, format!("is not a field, and is ignored; did you mean {meant}?"));
        }
    }
}
