//! Signs that a cluster has a feature gate on that its release has off.
//!
//! A cluster does not tell its gates, but its API server drops the fields of those that are off. Only the gates that
//! take places away are looked for: without the others a pod is said to wait, and `explain` names the gate.

use saihai_engine::plugins::dynamic_resources::gates_of_taint_rules;
use saihai_engine::{Features, Gate, Release};
use saihai_manifests::Dump;
use saihai_objects::{CsiDriver, DeviceTaintRule, Node, Pod, Toleration};

use crate::Warning;

pub(crate) fn review(dump: &Dump, features: Features) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut look_for = |gate: Gate, sign: &'static str, is_there: &dyn Fn() -> bool| {
        if features.is_off_by_default(gate) && is_there() {
            warnings.push(Warning::GateLikelyOn { sign, gate: gate.name(), release: features.release });
        }
    };
    let stored_pods = || dump.all::<Pod>().filter(|pod| !pod.meta.uid.is_empty());
    for &gate in gates_of_taint_rules(features.release) {
        look_for(gate, "DeviceTaintRules", &|| dump.all::<DeviceTaintRule>().next().is_some());
    }
    look_for(Gate::NodeDeclaredFeatures, "nodes that declare features", &|| {
        dump.all::<Node>().any(|node| !node.declared_features.is_empty())
    });
    look_for(Gate::VolumeLimitScaling, "CSIDrivers with preventPodSchedulingIfMissing", &|| {
        dump.all::<CsiDriver>().any(|driver| driver.spec.prevent_pod_scheduling_if_missing)
    });
    look_for(Gate::PodLevelResources, "pod-level resources", &|| {
        stored_pods().any(|pod| pod.spec.resources != Default::default())
    });
    look_for(Gate::InPlacePodVerticalScaling, "containers that are being resized", &|| {
        stored_pods().any(|pod| !pod.status.resized_containers.is_empty())
    });
    look_for(Gate::InPlacePodLevelResourcesVerticalScaling, "pods that are being resized as a whole", &|| {
        stored_pods().any(|pod| pod.status.resized_pod.is_some())
    });
    // Before 1.35 such a pod is not placed at all. From then on, an API server without the gate refuses it.
    look_for(Gate::TaintTolerationComparisonOperators, "tolerations with Gt or Lt", &|| {
        let mut pods = dump.all::<Pod>().map(|pod| &**pod).chain(dump.workloads.iter().map(|own| &own.blueprint.pod));
        features.release >= Release::V1_35
            && pods.any(|pod| pod.spec.tolerations.iter().any(Toleration::compares_numbers))
    });
    warnings
}

#[cfg(test)]
mod tests {
    use saihai_engine::Release::*;
    use saihai_testbed::{node, pod};
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::dump;

    fn gates_named(object: &Value, features: Features) -> Vec<&'static str> {
        let gate_of = |warning| match warning {
            Warning::GateLikelyOn { gate, .. } => gate,
            other => panic!("{other}"),
        };
        review(&dump(std::slice::from_ref(object)), features).into_iter().map(gate_of).collect()
    }

    #[test]
    fn a_sign_counts_until_its_gate_is_set_or_is_on_by_default() {
        let named = |api_version, kind, spec| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "one"}, "spec": spec});
        let running = || pod("web").on("n1").set("metadata.uid", "web").set("status.phase", "Running");
        let cpus = |count: &str| json!({"requests": {"cpu": count}});
        let resizing = running().cpu("1");
        let container = resizing.clone().build()["spec"]["containers"][0]["name"].clone();
        let signs: [(Value, Gate, [Release; 2]); 6] = [
            (
                named(
                    "resource.k8s.io/v1beta2",
                    "DeviceTaintRule",
                    json!({"taint": {"key": "bad", "effect": "NoExecute"}}),
                ),
                Gate::DraDeviceTaintRules,
                [V1_36, V1_37],
            ),
            (
                node("n1").set("status.declaredFeatures", json!(["Any"])).build(),
                Gate::NodeDeclaredFeatures,
                [V1_35, V1_36],
            ),
            (
                named("storage.k8s.io/v1", "CSIDriver", json!({"preventPodSchedulingIfMissing": true})),
                Gate::VolumeLimitScaling,
                [V1_36, V1_37],
            ),
            (running().set("spec.resources", cpus("1")).build(), Gate::PodLevelResources, [V1_33, V1_34]),
            (
                resizing.set("status.containerStatuses", json!([{"name": container, "resources": cpus("2")}])).build(),
                Gate::InPlacePodVerticalScaling,
                [V1_32, V1_33],
            ),
            (
                running().set("spec.resources", cpus("1")).set("status.resources", cpus("2")).build(),
                Gate::InPlacePodLevelResourcesVerticalScaling,
                [V1_35, V1_36],
            ),
        ];
        for (object, gate, releases) in signs {
            let [off, on] = releases.map(Features::of);
            assert_eq!(gates_named(&object, off), [gate.name()]);
            for features in [on, off.with(gate, true), off.with(gate, false)] {
                assert!(gates_named(&object, features).is_empty(), "{object} {features:?}");
            }
        }
    }

    #[test]
    fn a_toleration_that_compares_needs_its_gate() {
        let manifest =
            pod("web").set("spec.tolerations", json!([{"key": "sla", "operator": "Gt", "value": "9"}])).build();
        assert_eq!(gates_named(&manifest, Features::of(V1_36)), ["TaintTolerationComparisonOperators"]);
    }

    #[test]
    fn a_manifest_tells_nothing_of_the_cluster() {
        let manifest = pod("web").set("spec.resources", json!({"requests": {"cpu": "1"}})).build();
        assert!(gates_named(&manifest, Features::of(V1_33)).is_empty());
    }
}
