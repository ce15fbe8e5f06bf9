//! Lets each scheduler allocate devices for the same pods, on a control plane of its own, and compares what they wrote.
//!
//! Each pod is tied to one node, so that no tie is broken at random. It keeps what it gets, so the nodes run out.

use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use saihai_testbed::corpus::{Case, is_pending, key, text};
use saihai_testbed::generate::{Generator, HOST};
use saihai_testbed::{Client, Process, pod, pod_path};
use serde_json::{Value, json};

use super::judge::Judge;
use super::oracle::install;

/// Returns a line that says what was compared.
pub fn compare(judge: &Judge, binary: &Path, case: &Case, seed: u64) -> anyhow::Result<String> {
    let pods = pods_with_devices(case, &mut Generator::new(seed));
    let theirs = outcomes(judge, case, &pods, None)?;
    let ours = outcomes(judge, case, &pods, Some(binary))?;
    for ((pod, ours), theirs) in pods.iter().zip(&ours).zip(&theirs) {
        ensure!(ours == theirs, "for {pod:#}\nsaihai wrote {ours:#}\nand kube-scheduler {theirs:#}");
    }
    let count = |field: &str| theirs.iter().filter(|outcome| !outcome[field].is_null()).count();
    Ok(format!(
        "{} pods bound ({} with a claim for extended resources), {} left Pending",
        count("node"),
        count("extended"),
        count("message")
    ))
}

/// Of the case's pending pods, only what they ask in devices.
fn pods_with_devices(case: &Case, random: &mut Generator) -> Vec<Value> {
    let slices = case.objects.iter().filter(|object| object["kind"] == "ResourceSlice");
    let nodes = Vec::from_iter(slices.map(|slice| text(&slice["spec"]["nodeName"])).take(8));
    let mut pods = Vec::new();
    for original in case.objects.iter().filter(|object| is_pending(object) && !nodes.is_empty()) {
        let gpus = original["spec"]["containers"][0]["resources"]["limits"]["example.com/gpu"].as_str();
        let claims = &original["spec"]["resourceClaims"];
        if gpus.is_none() && claims.is_null() {
            continue;
        }
        let mut plain = pod(&key(original)).node_selector(HOST, random.pick(&nodes));
        plain =
            plain.set("spec.tolerations", json!([{"operator": "Exists"}])).set("spec.resourceClaims", claims.clone());
        if gpus.is_some() && random.odds(30) {
            let setup = json!({"name": "setup", "image": "pause", "resources": {"limits": {"example.com/gpu": "1"}}});
            plain = plain.push("spec.initContainers", setup);
        }
        pods.push(gpus.into_iter().fold(plain, |pod, count| pod.resource("example.com/gpu", count)).build());
    }
    pods
}

/// Under saihai if its binary is given, and else under kube-scheduler.
fn outcomes(judge: &Judge, case: &Case, pods: &[Value], saihai: Option<&Path>) -> anyhow::Result<Vec<Value>> {
    let plane = judge.start_for(case)?;
    let api = plane.client();
    case.objects.iter().filter(|object| object["kind"] != "Pod").for_each(|object| install(api, object));
    let mut command = Command::new(saihai.map_or(plane.binary("kube-scheduler"), Path::to_owned));
    command.args(saihai.map(|_| "run")).arg("--config").arg(plane.scheduler_config(&json!({})));
    let _scheduler =
        Process::try_spawn("the scheduler", command.arg("--secure-port=0").args(case.gates_flag()))?.quiet();
    Ok(pods.iter().map(|pod| outcome_for(api, pod)).collect())
}

fn outcome_for(api: &Client, manifest: &Value) -> Value {
    api.create(manifest);
    let path = pod_path(&key(manifest));
    let pod = api.wait_until(&path, "an answer", |pod| pod["status"]["conditions"].is_array());
    if pod["spec"]["nodeName"].is_null() {
        api.delete(&path);
        return json!({"message": pod["status"]["conditions"][0]["message"]});
    }
    let mut extended = pod["status"]["extendedResourceClaimStatus"].clone();
    let mut names = vec![pod["spec"]["resourceClaims"][0]["resourceClaimName"].clone()];
    // Each scheduler ends the name in its own way.
    names.extend(extended.as_object_mut().and_then(|status| status.remove("resourceClaimName")));
    let claims = format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", text(&pod["metadata"]["namespace"]));
    let claims = names.iter().filter_map(Value::as_str).map(|name| {
        let mut claim = api.get(&format!("{claims}/{name}"));
        // 1.34.3 forgets to copy them, so a pod is evicted for a taint that it tolerates. saihai writes them as 1.36 does.
        for result in claim["status"]["allocation"]["devices"]["results"].as_array_mut().into_iter().flatten() {
            result["tolerations"] = Value::Null;
        }
        let metadata = ["annotations", "finalizers", "ownerReferences"].map(|field| &claim["metadata"][field]);
        let written = json!({"metadata": metadata, "spec": claim["spec"], "status": claim["status"]});
        written.to_string().replace(text(&pod["metadata"]["uid"]), "the pod's uid")
    });
    json!({"node": pod["spec"]["nodeName"], "extended": extended, "claims": Value::from_iter(claims)})
}
