//! Small objects for tests. A builder dereferences to its JSON, and `set` reaches any field that has no method.

use std::ops::Deref;

use serde_json::{Value, json};

/// A ready node with 4 CPUs, 16 GiB and room for 110 pods.
pub fn node(name: &str) -> NodeBuilder {
    let resources = json!({ "cpu": "4", "memory": "16Gi", "pods": "110" });
    NodeBuilder(json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name } },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{ "type": "Ready", "status": "True" }],
        },
    }))
}

/// A pod with one container and no requests. `name` may be `namespace/name`.
pub fn pod(name: &str) -> PodBuilder {
    let (namespace, name) = split_name(name);
    PodBuilder(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "namespace": namespace, "name": name },
        // With a grace period, a deleted pod would wait for ever for a kubelet.
        "spec": { "containers": [{ "name": "main", "image": "pause" }], "terminationGracePeriodSeconds": 0 },
    }))
}

pub fn namespace(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } })
}

pub fn priority_class(name: &str, value: i32) -> Value {
    json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": name }, "value": value })
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// `name` may be `namespace/name`.
pub fn pod_path(name: &str) -> String {
    let (namespace, name) = split_name(name);
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

fn split_name(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}

macro_rules! builder {
    ($name:ident) => {
        #[derive(Clone, Debug)]
        pub struct $name(Value);

        impl $name {
            pub fn label(mut self, key: &str, value: &str) -> Self {
                self.0["metadata"]["labels"][key] = value.into();
                self
            }

            pub fn annotation(mut self, key: &str, value: &str) -> Self {
                self.0["metadata"]["annotations"][key] = value.into();
                self
            }

            pub fn cpu(self, quantity: &str) -> Self {
                self.resource("cpu", quantity)
            }

            pub fn memory(self, quantity: &str) -> Self {
                self.resource("memory", quantity)
            }

            /// Sets the field at a dotted path, such as `spec.containers.0.image`, and makes the objects on the way.
            pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
                *field(&mut self.0, path) = value.into();
                self
            }

            /// Adds to the list at a dotted path.
            pub fn push(mut self, path: &str, item: Value) -> Self {
                match field(&mut self.0, path) {
                    Value::Array(items) => items.push(item),
                    absent => *absent = json!([item]),
                }
                self
            }

            pub fn build(self) -> Value {
                self.0
            }
        }

        impl Deref for $name {
            type Target = Value;

            fn deref(&self) -> &Value {
                &self.0
            }
        }

        impl From<$name> for Value {
            fn from(builder: $name) -> Value {
                builder.0
            }
        }
    };
}

builder!(NodeBuilder);
builder!(PodBuilder);

fn field<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(object, |parent, step| match step.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[step],
    })
}

impl NodeBuilder {
    /// Sets both capacity and allocatable.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        self.0["status"]["capacity"][name] = quantity.into();
        self.0["status"]["allocatable"][name] = quantity.into();
        self
    }

    pub fn zone(self, zone: &str) -> Self {
        self.label("topology.kubernetes.io/zone", zone)
    }

    pub fn taint(self, key: &str, value: &str, effect: &str) -> Self {
        self.push("spec.taints", json!({ "key": key, "value": value, "effect": effect }))
    }
}

impl PodBuilder {
    /// Sets a request of the container; for an extended resource also the limit, which must equal it.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        let resources = &mut self.0["spec"]["containers"][0]["resources"];
        resources["requests"][name] = quantity.into();
        if name.contains('/') {
            resources["limits"][name] = quantity.into();
        }
        self
    }

    /// Makes it a pod that is bound already.
    pub fn on(self, node: &str) -> Self {
        self.set("spec.nodeName", node)
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.set("spec.schedulerName", name)
    }

    pub fn priority_class(self, name: &str) -> Self {
        self.set("spec.priorityClassName", name)
    }

    pub fn node_selector(mut self, key: &str, value: &str) -> Self {
        self.0["spec"]["nodeSelector"][key] = value.into();
        self
    }

    /// Tolerates every taint with this key.
    pub fn tolerate(self, key: &str) -> Self {
        self.push("spec.tolerations", json!({ "key": key, "operator": "Exists" }))
    }

    /// Labels the pod, and forbids it a node that has another pod with that label.
    pub fn one_per_node(self, key: &str, value: &str) -> Self {
        let term =
            json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": { key: value } } });
        self.label(key, value)
            .push("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution", term)
    }
}
