//! A snapshot keeps only a part of each pod template, and a digest of the whole.

use serde_json::{Value, json};

use crate::WorkloadKind;
use crate::admission::set;
use crate::template_hash::template_hash;
use crate::validate::Field;

const ANNOTATION: &str = "saihai.dev/template-digest";
/// `kubectl rollout restart` adds it, and `kubectl apply` leaves it.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

fn template_of(workload: &Value, kind: WorkloadKind) -> Value {
    Field::root(workload).at(kind.template_path()).value.clone()
}

/// It has 32 bits, as the `pod-template-hash` label does, and so gives no more of a secret away.
fn digest(mut template: Value) -> String {
    // The API server copies the account's name to an older field.
    if let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut)
        && let Some(account) = spec.remove("serviceAccount")
    {
        spec.entry("serviceAccountName").or_insert(account);
    }
    format!("{:08x}", template_hash(&template) >> 32)
}

/// To be called before a stored workload is pruned. One that comes from a snapshot keeps its digest.
pub fn record(workload: &mut Value, kind: WorkloadKind) {
    let metadata = &workload["metadata"];
    if metadata["uid"].is_null() || metadata["annotations"][ANNOTATION].is_string() {
        return;
    }
    let mut template = template_of(workload, kind);
    if let Some(annotations) = template.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(RESTARTED_AT);
    }
    set(workload, &["metadata", "annotations", ANNOTATION], json!(digest(template)));
}

/// Whether the manifest has the template that `stored` had before it was pruned.
pub fn is_that_of(manifest: &Value, stored: &Value, kind: WorkloadKind) -> bool {
    let recorded = stored["metadata"]["annotations"][ANNOTATION].as_str();
    recorded.is_some_and(|recorded| recorded == digest(template_of(manifest, kind)))
}
