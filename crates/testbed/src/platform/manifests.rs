//! What a small company's cluster holds: three zones, five pools, and workloads as Helm charts make them.

use serde_json::{Value, json};

use crate::generate::{HOST, PREFERRED, ZONE};
use crate::{namespace, node, priority_class};

pub const ZONES: [&str; 3] = ["eu-1a", "eu-1b", "eu-1c"];

struct Pool {
    name: &'static str,
    nodes_in_each_zone: usize,
    instance_type: &'static str,
    cpu: &'static str,
    memory: &'static str,
}

/// All but `general` are tainted with their name.
const POOLS: [Pool; 5] = [
    Pool { name: "system", nodes_in_each_zone: 1, instance_type: "standard-4", cpu: "3920m", memory: "14Gi" },
    Pool { name: "general", nodes_in_each_zone: 5, instance_type: "standard-8", cpu: "7910m", memory: "29Gi" },
    Pool { name: "data", nodes_in_each_zone: 1, instance_type: "memory-8", cpu: "7910m", memory: "60Gi" },
    Pool { name: "batch", nodes_in_each_zone: 2, instance_type: "compute-8", cpu: "7910m", memory: "14Gi" },
    Pool { name: "gpu", nodes_in_each_zone: 1, instance_type: "gpu-4", cpu: "3920m", memory: "14Gi" },
];

pub fn nodes() -> Vec<Value> {
    let mut nodes = Vec::new();
    for (pool, zone) in POOLS.iter().flat_map(|pool| ZONES.map(|zone| (pool, zone))) {
        for number in 1..=pool.nodes_in_each_zone {
            let mut made =
                node(&format!("{}-{}{number}", pool.name, &zone[4..])).zone(zone).cpu(pool.cpu).memory(pool.memory);
            made = made.label("pool", pool.name).label("node.kubernetes.io/instance-type", pool.instance_type);
            if pool.name != "general" {
                made = made.taint("dedicated", pool.name, "NoSchedule");
            }
            nodes.push(if pool.name == "gpu" { made.resource("nvidia.com/gpu", "1") } else { made }.build());
        }
    }
    nodes
}

/// A workload, and the objects that its chart has beside it.
struct Chart {
    workload: Value,
    others: Vec<Value>,
}

/// `name` is `namespace/name`.
fn chart(kind: &str, name: &str, replicas: usize, [cpu, memory]: [&str; 2]) -> Chart {
    let (namespace, name) = name.split_once('/').unwrap_or_default();
    let selector = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/instance": namespace});
    let mut labels = selector.clone();
    labels["app.kubernetes.io/managed-by"] = json!("Helm");
    labels["helm.sh/chart"] = json!(format!("{name}-1.0.0"));
    let container = json!({
        "name": name, "image": format!("example.com/{name}:1.0"), "env": [{"name": "LOG_LEVEL", "value": "info"}],
        "resources": {"requests": {"cpu": cpu, "memory": memory}},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": selector}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = json!(replicas);
    }
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    Chart {
        workload: json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
        others: Vec::new(),
    }
}

impl Chart {
    fn selector(&self) -> &Value {
        &self.workload["spec"]["selector"]
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.workload["spec"]["template"]["spec"][field] = value;
        self
    }

    fn beside(mut self, api_version: &str, kind: &str, spec: Value) -> Self {
        self.others.push(
            json!({"apiVersion": api_version, "kind": kind, "metadata": self.workload["metadata"], "spec": spec}),
        );
        self
    }

    fn in_pool(self, pool: &str) -> Self {
        self.with("nodeSelector", json!({"pool": pool}))
            .with("tolerations", json!([{"key": "dedicated", "value": pool}]))
    }

    fn everywhere(self) -> Self {
        self.with("tolerations", json!([{"operator": "Exists"}])).with("priorityClassName", json!("platform"))
    }

    fn spread(self, when_unsatisfiable: &str) -> Self {
        let constraint = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": when_unsatisfiable, "labelSelector": self.selector()});
        self.with("topologySpreadConstraints", json!([constraint]))
    }

    fn apart(self) -> Self {
        let term = json!({"weight": 100, "podAffinityTerm": {"topologyKey": HOST, "labelSelector": self.selector()}});
        self.with("affinity", json!({"podAntiAffinity": {PREFERRED: [term]}}))
    }

    fn budget(self, field: &str, count: usize) -> Self {
        let spec = json!({"selector": self.selector(), field: count});
        self.beside("policy/v1", "PodDisruptionBudget", spec)
    }

    fn scales_to(self, most: usize) -> Self {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": self.workload["metadata"]["name"]});
        let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": most});
        self.beside("autoscaling/v2", "HorizontalPodAutoscaler", spec)
    }

    fn with_gpu(mut self) -> Self {
        self.workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] =
            json!({"nvidia.com/gpu": "1"});
        self.workload["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        self
    }

    /// One in each zone, for a StatefulSet of three.
    fn with_disks(mut self) -> Self {
        let Value::String(name) = self.workload["metadata"]["name"].clone() else { return self };
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "100Gi"}));
        let claim = json!({"storageClassName": "disk", "accessModes": modes, "resources": {"requests": size}});
        self.workload["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        for (ordinal, zone) in ZONES.into_iter().enumerate() {
            let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
            let spec = json!({
                "storageClassName": "disk", "accessModes": modes, "capacity": size,
                "csi": {"driver": "disk.example.com", "volumeHandle": format!("{name}-{ordinal}")},
                "claimRef": {"namespace": self.workload["metadata"]["namespace"], "name": format!("data-{name}-{ordinal}")},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
            });
            let metadata = json!({"name": format!("{name}-{ordinal}")});
            self.others
                .push(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}));
        }
        self
    }
}

fn charts() -> Vec<Chart> {
    let deployment = |name, replicas, requests| chart("Deployment", name, replicas, requests);
    vec![
        chart("DaemonSet", "platform/network-agent", 0, ["100m", "128Mi"]).everywhere(),
        chart("DaemonSet", "platform/log-shipper", 0, ["150m", "256Mi"]).everywhere(),
        chart("DaemonSet", "platform/gpu-driver", 0, ["50m", "64Mi"]).in_pool("gpu"),
        deployment("platform/dns", 3, ["200m", "128Mi"]).in_pool("system").apart().budget("maxUnavailable", 1),
        deployment("platform/ingress", 3, ["1", "1Gi"]).in_pool("system").apart().budget("minAvailable", 2),
        deployment("shop/web", 18, ["500m", "1Gi"]).spread("DoNotSchedule").budget("maxUnavailable", 3).scales_to(60),
        deployment("shop/checkout", 9, ["1", "2Gi"]).spread("ScheduleAnyway").budget("maxUnavailable", 1).scales_to(45),
        deployment("shop/search", 12, ["2", "6Gi"]).spread("ScheduleAnyway").scales_to(36),
        deployment("shop/cart", 6, ["500m", "1Gi"]).spread("ScheduleAnyway").apart(),
        deployment("shop/admin", 1, ["250m", "512Mi"]),
        // Its budget can never allow a disruption.
        deployment("billing/ledger", 2, ["1", "4Gi"]).spread("ScheduleAnyway").budget("minAvailable", 2),
        // Its pool is long gone.
        deployment("billing/export", 3, ["2", "8Gi"]).with("nodeSelector", json!({"pool": "reports"})),
        chart("StatefulSet", "data/postgres", 3, ["6", "48Gi"])
            .in_pool("data")
            .with_disks()
            .budget("maxUnavailable", 1),
        chart("StatefulSet", "data/redis", 3, ["1", "8Gi"]).with_disks().budget("maxUnavailable", 1),
        deployment("jobs/worker", 24, ["1", "1Gi"]).in_pool("batch").scales_to(60),
        deployment("ml/inference", 3, ["2", "8Gi"]).in_pool("gpu").with_gpu().scales_to(6),
    ]
}

/// What must exist before any pod does.
pub fn foundations() -> Vec<Value> {
    let quota = |namespace: &str, hard: Value| {
        let metadata = json!({"namespace": namespace, "name": "compute"});
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    };
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disk"},
        "provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let mut objects = Vec::from(["platform", "shop", "billing", "data", "jobs", "ml"].map(namespace));
    objects.extend([priority_class("platform", 1_000_000), priority_class("urgent", 1000), class]);
    objects.extend([quota("shop", json!({"requests.cpu": "160"})), quota("jobs", json!({"pods": "50"}))]);
    objects.extend(charts().into_iter().flat_map(|chart| chart.others));
    objects
}

pub fn workloads() -> Vec<Value> {
    charts().into_iter().map(|chart| chart.workload).collect()
}
