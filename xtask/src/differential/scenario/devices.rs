//! Devices for dynamic resource allocation, and claims to them.

use saihai_testbed::generate::Generator;
use serde_json::{Value, json};

pub const API: &str = "resource.k8s.io/v1";
pub const DRIVER: &str = "gpu.example.com";

/// A class, devices on about half of the nodes, and claims that hold some of them.
pub fn inventory(random: &mut Generator, nodes: &[String]) -> Vec<Value> {
    let of_driver = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    let mut objects = vec![
        json!({"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": [of_driver]}}),
    ];
    for node in nodes {
        if random.odds(50) {
            objects.push(slice(random, node));
            if random.odds(30) {
                objects.push(claim_holding_first_device(node));
            }
        }
    }
    objects
}

fn slice(random: &mut Generator, node: &str) -> Value {
    let count = random.0.u8(1..=4);
    let device = |index| {
        json!({
            "name": format!("gpu-{index}"),
            "attributes": {"model": {"string": random.pick(&["small", "large"])}, "numa": {"int": index % 2}},
            "capacity": {"memory": {"value": random.pick(&["16Gi", "80Gi"])}},
        })
    };
    let devices: Value = (0..count).map(device).collect();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    json!({
        "apiVersion": API, "kind": "ResourceSlice", "metadata": {"name": node},
        "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices},
    })
}

fn claim_holding_first_device(node: &str) -> Value {
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let result = json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": "gpu-0"});
    json!({
        "apiVersion": API, "kind": "ResourceClaim", "metadata": {"name": node, "namespace": "default"},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
        "status": {"allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [here]}}},
    })
}

/// Makes the pod ask for devices, and returns its claim.
pub fn add_claim(random: &mut Generator, pod: &mut Value) -> Value {
    let request = if random.odds(25) {
        let (mut first, mut second) = (wanted_devices(random), wanted_devices(random));
        first["name"] = json!("first");
        second["name"] = json!("second");
        json!({"name": "gpu", "firstAvailable": [first, second]})
    } else {
        json!({"name": "gpu", "exactly": wanted_devices(random)})
    };
    let mut devices = json!({"requests": [request]});
    if random.odds(30) {
        devices["constraints"] = json!([{"matchAttribute": format!("{DRIVER}/numa")}]);
    }
    let metadata = json!({"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]});
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": metadata["name"]}]);
    json!({"apiVersion": API, "kind": "ResourceClaim", "metadata": metadata, "spec": {"devices": devices}})
}

fn wanted_devices(random: &mut Generator) -> Value {
    let mut wanted = json!({"deviceClassName": "gpu"});
    if random.odds(15) {
        wanted["allocationMode"] = json!("All");
    } else {
        wanted["count"] = json!(random.pick(&[1, 1, 2]));
    }
    if random.odds(50) {
        let expression = random.pick(&[
            format!("device.attributes['{DRIVER}'].model == 'large'"),
            format!("device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('40Gi'))"),
        ]);
        wanted["selectors"] = json!([{"cel": {"expression": expression}}]);
    }
    wanted
}
