//! Objects from older API versions, in today's shape.

use serde_json::{Value, json};

/// `resource.k8s.io/v1beta1` kept a device's fields under `basic`, and a request's outside `exactly`.
pub fn device_api(kind: &str, object: &mut Value) {
    let list = match kind {
        "ResourceSlice" => "/spec/devices",
        "ResourceClaim" => "/spec/devices/requests",
        "ResourceClaimTemplate" => "/spec/spec/devices/requests",
        _ => return,
    };
    let items = object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
    for item in items.filter_map(Value::as_object_mut) {
        if let Some(Value::Object(basic)) = item.remove("basic") {
            item.extend(basic);
        } else if item.get("deviceClassName").is_some_and(|class| class != "") {
            let name = item.remove("name");
            let exactly = std::mem::take(item);
            item.extend([("name".into(), json!(name)), ("exactly".into(), exactly.into())]);
        }
    }
}
