//! Random nodes and pods from a seed, valid for a real API server, drawn from few values so that rules often meet.

use serde_json::{Value, json};

use crate::{namespace, node, pod, priority_class};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const NAMESPACES: [&str; 2] = ["default", "shop"];

/// The name and value of each PriorityClass.
const PRIORITIES: [(&str, i32); 3] = [("low", 0), ("medium", 10), ("high", 100)];
const APPS: [&str; 3] = ["web", "db", "cache"];
const IMAGES: [(&str, u64); 3] =
    [("example.com/small:1", 9_000_000), ("example.com/mid:1", 400_000_000), ("example.com/big:1", 1_900_000_000)];

pub struct Generator(pub fastrand::Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn odds(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    /// What the pods refer to.
    pub fn fixtures(&mut self) -> Vec<Value> {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": "default"}, "spec": {"selector": {"app": "web"}, "clusterIP": "None"}});
        PRIORITIES
            .map(|(name, value)| priority_class(name, value))
            .into_iter()
            .chain([self.namespace("shop"), service])
            .collect()
    }

    pub fn namespace(&mut self, name: &str) -> Value {
        let mut namespace = namespace(name);
        namespace["metadata"]["labels"] = json!({"team": self.pick(&["red", "blue"])});
        namespace
    }

    /// The labels besides the host name. A null stands for one that the node lacks.
    pub fn node_labels(&mut self) -> Value {
        let (zone, disk, rack) = (self.pick(&["a", "b", "c"]), self.pick(&["ssd", "hdd"]), self.0.u8(..50).to_string());
        json!({ZONE: self.odds(92).then_some(zone), "disk": self.odds(70).then_some(disk), "rack": rack})
    }

    pub fn node(&mut self, name: &str) -> Value {
        let mut node = node(name)
            .cpu(self.pick(&["2", "4", "7500m", "16"]))
            .memory(self.pick(&["4Gi", "15Gi", "33333Mi", "20Ti"]));
        node = node.resource("pods", self.pick(&["3", "110", "110"])).set("spec.unschedulable", self.odds(5));
        for (key, value) in self.node_labels().as_object().into_iter().flatten() {
            node = value.as_str().into_iter().fold(node, |node, value| node.label(key, value));
        }
        if self.odds(25) {
            node = node.resource("example.com/gpu", self.pick(&["1", "4"]));
        }
        if self.odds(25) {
            node =
                node.taint("dedicated", self.pick(&["batch", "gpu"]), self.pick(&["NoSchedule", "PreferNoSchedule"]));
        }
        node.build()
    }

    /// kube-scheduler's view of how widespread an image is goes stale as nodes change, so these are for our own tests.
    pub fn images(&mut self) -> Value {
        IMAGES
            .iter()
            .filter(|_| self.odds(30))
            .map(|(name, size)| json!({"names": [name], "sizeBytes": size}))
            .collect()
    }

    fn selector(&mut self) -> Value {
        let app = self.pick(&APPS);
        let expression = json!({"matchExpressions": [{"key": "app", "operator": self.pick(&["In", "NotIn"]), "values": [app, self.pick(&APPS)]}]});
        if self.odds(75) { json!({"matchLabels": {"app": app}}) } else { expression }
    }

    fn pod_term(&mut self) -> Value {
        let mut term = json!({"labelSelector": self.selector(), "topologyKey": self.pick(&[HOST, HOST, ZONE, "rack"])});
        if self.odds(25) {
            term["namespaceSelector"] = self.pick(&[json!({}), json!({"matchLabels": {"team": "red"}})]);
        }
        term
    }

    fn node_term(&mut self) -> Value {
        let by_rack = json!({"key": "rack", "operator": self.pick(&["Gt", "Lt"]), "values": ["25"]});
        let by_zone = json!({"key": ZONE, "operator": self.pick(&["In", "NotIn"]), "values": [self.pick(&["a", "b"])]});
        json!({"matchExpressions": [self.pick(&[by_rack, by_zone])]})
    }

    pub fn pod(&mut self, name: &str) -> Value {
        let (class, priority) = self.pick(&PRIORITIES);
        let mut pod =
            pod(&format!("{}/{name}", self.pick(&NAMESPACES))).label("app", self.pick(&APPS)).priority_class(class);
        pod = pod.set("spec.priority", priority).set("spec.containers.0.image", self.pick(&IMAGES).0);
        for (resource, amounts) in [("cpu", ["100m", "750m", "3"]), ("memory", ["64Mi", "1500Mi", "3Gi"])] {
            pod = if self.odds(85) { pod.resource(resource, self.pick(&amounts)) } else { pod };
        }
        let spread = |g: &mut Self, key| json!({"topologyKey": key, "maxSkew": g.0.u8(1..3), "labelSelector": g.selector(), "whenUnsatisfiable": g.pick(&["DoNotSchedule", "ScheduleAnyway"]), "nodeTaintsPolicy": g.pick(&["Honor", "Ignore"])});
        let preferred = |g: &mut Self| json!([{"weight": g.0.u8(1..=100), "podAffinityTerm": g.pod_term()}]);
        let one_gpu = json!({"example.com/gpu": "1"});
        let extras = [
            (
                8,
                "spec.initContainers".into(),
                json!([{"name": "init", "image": "pause", "resources": {"requests": one_gpu, "limits": one_gpu}}]),
            ),
            (8, "spec.containers.0.ports".into(), json!([{"containerPort": 80, "hostPort": 8080}])),
            (30, "spec.tolerations".into(), json!([{"key": "dedicated", "value": self.pick(&["batch", "gpu"])}])),
            (15, "spec.nodeSelector".into(), json!({"disk": "ssd"})),
            (12, format!("spec.affinity.nodeAffinity.{REQUIRED}"), json!({"nodeSelectorTerms": [self.node_term()]})),
            (
                20,
                format!("spec.affinity.nodeAffinity.{PREFERRED}"),
                json!([{"weight": self.0.u8(1..=100), "preference": self.node_term()}]),
            ),
            (8, format!("spec.affinity.podAffinity.{REQUIRED}"), json!([self.pod_term()])),
            (12, format!("spec.affinity.podAntiAffinity.{REQUIRED}"), json!([self.pod_term()])),
            (15, format!("spec.affinity.podAffinity.{PREFERRED}"), preferred(self)),
            (15, format!("spec.affinity.podAntiAffinity.{PREFERRED}"), preferred(self)),
        ];
        for (percent, path, value) in extras {
            pod = if self.odds(percent) { pod.set(&path, value) } else { pod };
        }
        for key in [ZONE, HOST, "rack"] {
            pod = if self.odds(15) { pod.push("spec.topologySpreadConstraints", spread(self, key)) } else { pod };
        }
        pod.build()
    }
}
