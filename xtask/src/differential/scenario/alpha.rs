//! What the alpha gates of 1.34 add to a cluster: tainted devices, partitions, and GPUs asked for the old way.

use saihai_testbed::corpus::is_pending;
use saihai_testbed::generate::Generator;
use serde_json::{Value, json};

use super::devices::DRIVER;

/// Some nodes have it from a device plugin. On the others, the class provides it.
const GPU: &str = "example.com/gpu";

pub fn add_to(random: &mut Generator, objects: &mut Vec<Value>) {
    let mut rules = Vec::new();
    for object in objects.iter_mut() {
        match object["kind"].as_str().unwrap_or_default() {
            "DeviceClass" => object["spec"]["extendedResourceName"] = json!(GPU),
            "ResourceSlice" => {
                taint_some_devices(random, &mut object["spec"]);
                if random.odds(40) {
                    partition(random, &mut object["spec"]);
                }
                rules.extend(random.odds(15).then(|| rule_for(random, &object["spec"]["pool"]["name"])));
            }
            "ResourceClaim" if object["status"].is_null() && random.odds(50) => tolerate(random, object),
            "Pod" if object["spec"]["resourceClaims"].is_array() => ask_for_no_gpus(object),
            "Pod" if is_pending(object) && random.odds(35) => {
                let count = random.pick(&["1", "1", "2"]);
                let resources = &mut object["spec"]["containers"][0]["resources"];
                for part in ["requests", "limits"] {
                    resources[part][GPU] = json!(count);
                }
            }
            _ => {}
        }
    }
    objects.extend(rules);
}

/// For a pod that has claims as well, 1.34.3 wants devices of the class even where a device plugin has the GPUs. Later
/// releases don't, and neither does saihai.
fn ask_for_no_gpus(pod: &mut Value) {
    for part in [
        "containers/0/resources/requests",
        "containers/0/resources/limits",
        "initContainers/0/resources/requests",
        "initContainers/0/resources/limits",
    ] {
        if let Some(amounts) = pod.pointer_mut(&format!("/spec/{part}")).and_then(Value::as_object_mut) {
            amounts.remove(GPU);
        }
    }
}

fn taint(random: &mut Generator) -> Value {
    json!({"key": random.pick(&["hot", "ecc"]), "value": "true", "effect": random.pick(&["NoSchedule", "NoExecute"])})
}

fn taint_some_devices(random: &mut Generator, slice: &mut Value) {
    for device in slice["devices"].as_array_mut().into_iter().flatten() {
        if random.odds(25) {
            device["taints"] = json!([taint(random)]);
        }
    }
}

fn rule_for(random: &mut Generator, pool: &Value) -> Value {
    let selector = json!({"driver": DRIVER, "pool": pool, "device": random.pick(&[None, Some("gpu-1")])});
    json!({
        "apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "metadata": {"name": pool},
        "spec": {"deviceSelector": selector, "taint": taint(random)},
    })
}

/// The devices become parts of one card, which is too small for all of them at once.
fn partition(random: &mut Generator, slice: &mut Value) {
    let slots = |count: u8| json!({"slots": {"value": count.to_string()}});
    slice["sharedCounters"] = json!([{"name": "card", "counters": slots(4)}]);
    for device in slice["devices"].as_array_mut().into_iter().flatten() {
        device["consumesCounters"] = json!([{"counterSet": "card", "counters": slots(random.pick(&[1, 2, 4]))}]);
    }
}

fn tolerate(random: &mut Generator, claim: &mut Value) {
    let toleration = random.pick(&[
        json!({"operator": "Exists"}),
        json!({"key": "hot", "operator": "Exists"}),
        json!({"key": "ecc", "value": "true", "effect": "NoSchedule"}),
    ]);
    let request = &mut claim["spec"]["devices"]["requests"][0];
    let wanted =
        if request["exactly"].is_object() { &mut request["exactly"] } else { &mut request["firstAvailable"][1] };
    wanted["tolerations"] = json!([toleration]);
}
