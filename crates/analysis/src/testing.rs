//! Small clusters for the tests of the questions.

use saihai_config::Config;
use saihai_manifests::{Dump, Loader, Options};
use saihai_testbed::{PodBuilder, node, pod};
use serde_json::{Value, json};

use crate::{WhatIf, World};

/// A manifest that comes after a stored object of its name is laid over it.
pub fn world(objects: &[Value]) -> World {
    world_with(objects, &WhatIf::default())
}

pub fn world_with(objects: &[Value], what_if: &WhatIf) -> World {
    World::new(dump(objects), &Config::default(), what_if, 0).unwrap()
}

pub fn dump(objects: &[Value]) -> Dump {
    let mut loader =
        Loader::new(Options { custom_kinds: Config::default().registry.custom_kinds(), ..Options::default() });
    loader.add_stream("cluster.json", json!(objects).to_string().as_bytes());
    loader.finish().unwrap()
}

/// Nodes of 4 CPUs.
pub fn nodes(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| node(name).build()).collect()
}

/// A pod with the label `app`, from which to make the workload of that name.
pub fn template(app: &str, cpu: &str) -> PodBuilder {
    pod(app).label("app", app).cpu(cpu)
}

/// A manifest. `spec` has all but the selector and the template.
pub fn workload(kind: &str, template: &Value, mut spec: Value) -> Value {
    let Value::Object(metadata) = &template["metadata"] else { panic!("a template has metadata") };
    let labels = &metadata["labels"];
    spec["template"] =
        json!({"metadata": {"labels": labels, "annotations": metadata.get("annotations")}, "spec": template["spec"]});
    match kind {
        "Job" => spec["template"]["spec"]["restartPolicy"] = "Never".into(),
        "ReplicationController" | "DeploymentConfig" => spec["selector"] = labels.clone(),
        _ => spec["selector"] = json!({"matchLabels": labels}),
    }
    let api_version = match kind {
        "Job" => "batch/v1",
        "ReplicationController" => "v1",
        "Rollout" => "argoproj.io/v1alpha1",
        "DeploymentConfig" => "apps.openshift.io/v1",
        _ => "apps/v1",
    };
    let metadata = json!({"namespace": metadata["namespace"], "name": metadata["name"]});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// The workload as a cluster has it, followed by one ready pod for each of `nodes`.
pub fn running(manifest: &Value, nodes: &[&str]) -> Vec<Value> {
    let (kind, name) = (manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap());
    let mut stored = manifest.clone();
    stored["metadata"]["uid"] = name.into();
    let member = |(number, node): (usize, &&str)| {
        let mut member = manifest["spec"]["template"].clone();
        let name_of_pod = format!("{name}-{number}");
        let mut owner = json!({"kind": kind, "name": name, "uid": name, "controller": true});
        if let Some(revisions) = saihai_manifests::WorkloadKind::from_name(kind).unwrap().revisions() {
            let set = format!("{name}-1");
            member["metadata"]["labels"][revisions.label] = "1".into();
            if kind == "DeploymentConfig" {
                member["metadata"]["labels"][revisions.label] = set.as_str().into();
                member["metadata"]["labels"]["deploymentconfig"] = name.into();
            }
            (owner["kind"], owner["name"]) = (revisions.set_kind.name().into(), set.into());
        }
        member["kind"] = "Pod".into();
        member["metadata"]["namespace"] = manifest["metadata"]["namespace"].clone();
        member["metadata"]["uid"] = name_of_pod.as_str().into();
        member["metadata"]["name"] = name_of_pod.into();
        member["metadata"]["ownerReferences"] = json!([owner]);
        member["spec"]["nodeName"] = (*node).into();
        member["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        member
    };
    [stored].into_iter().chain(nodes.iter().enumerate().map(member)).collect()
}

/// An object of the namespace `default`, named `limit`.
pub fn policy(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"namespace": "default", "name": "limit"}, "spec": spec})
}

/// A budget for the pods of one app, and named after it.
pub fn budget(app: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": app}});
    json!({"kind": "PodDisruptionBudget", "metadata": {"namespace": "default", "name": app}, "spec": spec})
}

/// A stored Deployment with one ready pod for each of `nodes`.
pub fn deployment(template: &Value, nodes: &[&str]) -> Vec<Value> {
    running(&workload("Deployment", template, json!({"replicas": nodes.len()})), nodes)
}

/// Nodes of 4 CPUs, each in the zone of its first letter.
pub fn zoned_nodes(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| node(name).zone(&name[..1]).build()).collect()
}

pub fn spread_over_zones(template: PodBuilder) -> PodBuilder {
    let constraint = json!({
        "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": template["metadata"]["labels"]},
    });
    template.push("spec.topologySpreadConstraints", constraint)
}
