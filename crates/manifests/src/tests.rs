use std::io::Write;

use saihai_objects::{Kind, PersistentVolumeClaim, Pod};
use serde_json::{Value, json};

use super::*;

const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers: [{name: c}]\n";

fn load(bytes: &[u8]) -> Result<Dump, String> {
    let mut loader = Loader::new(Options::default());
    loader.add_stream("in", bytes);
    let dump = loader.finish().map_err(|problems| problems.to_string())?;
    dump.check_size().map(|()| dump).map_err(|error| error.to_string())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn every_form_of_a_dump_reads_as_the_clean_one() {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "uid": "1"}, "status": {"allocatable": {"cpu": "4"}}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "a", "uid": "2", "resourceVersion": "8", "labels": {"x": "é"}}, "spec": {"nodeName": "n"}});
    let bare =
        |object: &Value| json!({"metadata": object["metadata"], "spec": object["spec"], "status": object["status"]});
    let clean = format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": [node, pod]}));
    let yaml = format!(
        "# a chart\n---\n---\n{node}\n---\nkind: Secret\nmetadata: {{name: s}}\n---\nkind: Service\napiVersion: serving.knative.dev/v1\n---\n{pod}\n"
    );
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed =
        format!(r#"{{"kind":"NodeList","items":[{}]}} {{"items":[{}],"kind":"PodList"}}"#, bare(&node), bare(&pod));
    let merged = format!(
        "x: &base {{name: p, uid: wrong}}\nitems:\n- {node}\n- kind: Pod\n  spec: {{nodeName: 'n', affinity: null}}\n  metadata: {{<<: *base, namespace: a, uid: '2', resourceVersion: '8', labels: {{x: é}}}}\nkind: List\n"
    );
    let logs = format!(
        "{node}\n==== START logs for container c of pod a/p ====\n{{not json\n==== END logs for container c of pod a/p ====\n{pod}"
    );
    let texts = [
        json!([node, pod]).to_string(),
        format!("{node}{pod}"),
        format!("{node}\n{pod}\n"),
        format!("\u{feff}{clean}"),
        yaml.replace('\n', "\r\n"),
        typed,
        merged,
        logs,
    ];
    let expected = load(clean.as_bytes()).unwrap().objects;
    assert_eq!(expected.iter().map(|object| object.kind()).collect::<Vec<_>>(), [Kind::Node, Kind::Pod]);
    for form in texts.map(String::into_bytes).into_iter().chain([gzip(yaml.as_bytes()), gzip(&utf16), utf16]) {
        let dump = load(&form).unwrap();
        assert_eq!((&dump.objects, dump.warnings), (&expected, vec![]), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn a_list_larger_than_the_buffer_is_read_whole_and_one_cut_short_is_refused() {
    let items: Vec<Value> =
        (0..9000).map(|index| json!({"kind": "Node", "metadata": {"name": format!("n{index}"), "uid": "u"}})).collect();
    let list = format!("{:#}", json!({"items": items}));
    assert_eq!(load(list.as_bytes()).unwrap().objects.len(), 9000);
    assert!(load(&list.as_bytes()[..list.len() / 2]).unwrap_err().contains("cut short"));
}

#[test]
fn all_problems_come_at_once_with_their_lines_and_fields() {
    let yaml = "kind: Pod\nmetadata:\n  name: p\n  labels:\n    a.b/c: yes\nspec:\n  containers:\n  - resources:\n      limits:\n        memory: 1GB\n  tolerations:\n  - key: k\n    operator: Exists\n    value: v\n";
    let error = load(yaml.as_bytes()).unwrap_err();
    for place in [
        "in:5: Pod default/p: metadata.labels.a.b/c: must be a string",
        "in:10: Pod default/p: spec.containers[0].resources.limits.memory: ",
        "in:14: Pod default/p: spec.tolerations[0].value: must be empty",
    ] {
        assert!(error.contains(place), "{place} is not in {error}");
    }
    let json = "[\n{\"kind\": \"Pod\",\n \"metadata\": {\"name\": \"p\"},\n \"spec\": {\"containers\": [{}],\n  \"priority\": \"high\"}}]";
    assert!(load(json.as_bytes()).unwrap_err().starts_with("in:5: Pod default/p: spec.priority: "));
}

#[test]
fn slips_get_warnings_and_so_does_a_stored_object_that_is_unreadable() {
    let warnings = |yaml: String| {
        load(yaml.as_bytes()).unwrap().warnings.iter().map(|warning| warning.to_string()).collect::<Vec<_>>().join("\n")
    };
    assert!(
        warnings(format!("{POD}  toleration: []")).contains(
            "in:6: Pod default/p: spec.toleration: is not a field, and is ignored; did you mean tolerations?"
        )
    );
    assert!(warnings("\n".into()).contains("in: it is empty"));
    assert!(load(POD.replace("Pod", "Pod.").as_bytes()).is_err());
    assert!(warnings(format!("{POD}  nodeselector: {{}}")).contains("did you mean nodeSelector?"));
    assert!(warnings(POD.replace("name: c", "affinity: {}")).contains("it belongs in the pod's spec"));
    assert!(warnings(POD.replace("name: c", "resources: {limits: {memory: 400m}}")).contains("did you mean 400Mi?"));
    assert!(warnings(format!("{POD}---\n{POD}")).contains("is given twice; the later one stands"));
    assert!(
        warnings(format!("{POD}  priority: x").replace("name: p", "name: p, uid: u"))
            .contains("the object is left out")
    );
}

#[test]
fn bombs_are_refused() {
    let aliases: String = (1..12)
        .map(|level| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")))
        .collect();
    let huge =
        "kind: Deployment\nmetadata: {name: d}\nspec: {replicas: 2000000000, template: {spec: {containers: [{}]}}}";
    assert!(load(format!("a0: &a0 x\n{aliases}").as_bytes()).unwrap_err().contains("aliases expand"));
    assert!(load(format!("a: {}{}", "[".repeat(200), "]".repeat(200)).as_bytes()).unwrap_err().contains("nested"));
    assert!(load(huge.as_bytes()).unwrap_err().contains("the limit"));
    assert!(load(&gzip(&vec![b' '; 1 << 20]).repeat(400)).unwrap_err().contains("the limit for gzip"));
}

#[test]
fn a_manifest_gets_what_admission_would_give_it() {
    let yaml = "
kind: Pod
metadata: {name: p}
spec:
  hostNetwork: true
  runtimeClassName: sandbox
  containers: [{ports: [{containerPort: 80}], resources: {limits: {cpu: 2}}}]
  volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {spec: {}}}}]
---
{kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, default: {memory: 1Gi, cpu: 1}}]}}
---
{kind: PriorityClass, metadata: {name: usual}, value: 7, globalDefault: true}
---
{kind: RuntimeClass, metadata: {name: sandbox}, overhead: {podFixed: {cpu: 250m}}, scheduling: {nodeSelector: {a: b}, tolerations: [{key: k}]}}
---
{kind: StorageClass, metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}, volumeBindingMode: WaitForFirstConsumer}";
    let dump = load(yaml.as_bytes()).unwrap();
    let (pod, claim) = (dump.all::<Pod>().next().unwrap(), dump.all::<PersistentVolumeClaim>().next().unwrap());
    assert_eq!((pod.spec.requests().cpu, pod.spec.requests().memory, pod.priority()), (2250, 1 << 30, 7));
    assert_eq!(
        (pod.spec.host_ports().next().unwrap().host_port, pod.spec.node_selector.to_string()),
        (80, "a=b".into())
    );
    assert_eq!(
        pod.spec.tolerations.iter().map(|t| &*t.key).collect::<Vec<_>>(),
        ["k", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
    );
    assert_eq!((&*claim.meta.name, &**claim.class()), ("p-scratch", "fast"));
}

#[test]
fn a_snapshot_keeps_no_secret_of_a_last_applied_manifest() {
    let annotations = |object: Value| json!({apply::LAST_APPLIED: object.to_string()});
    let secret =
        annotations(json!({"spec": {"replicas": 2, "template": {"spec": {"containers": [{"env": "hunter2"}]}}}}));
    let template = json!({"metadata": {"annotations": secret}, "spec": {"containers": [{"name": "c"}]}});
    let metadata = json!({"name": "a", "uid": "u", "annotations": secret});
    let objects = json!([
        {"kind": "Deployment", "metadata": metadata, "spec": {"template": template}},
        {"kind": "Pod", "metadata": metadata},
    ]);
    let mut loader = Loader::new(Options { keeps_snapshot: true, ..Options::default() });
    loader.add_stream("in", objects.to_string().as_bytes());
    let snapshot = json!(Snapshot { items: &loader.snapshot(), dump: &Dump::default(), progress: &|_| {} }).to_string();
    assert!(snapshot.contains("replicas") && !snapshot.contains("hunter2"), "{snapshot}");
}

fn stored_deployment(replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default", "uid": "u"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"a": "b"}}, "template": template},
    })
}

fn as_manifest(mut object: Value) -> Value {
    object["metadata"].as_object_mut().unwrap().remove("uid");
    object
}

#[test]
fn a_snapshot_has_the_last_copy_of_an_object_and_both_sides_of_a_change() {
    let node = |cpu: &str| json!({"kind": "Node", "metadata": {"name": "n", "uid": "1"}, "status": {"allocatable": {"cpu": cpu}}});
    let objects = json!([node("1"), as_manifest(stored_deployment(5)), stored_deployment(2), node("2")]);
    let mut loader = Loader::new(Options { keeps_snapshot: true, ..Options::default() });
    loader.add_stream("in", objects.to_string().as_bytes());
    let list = json!(Snapshot { items: &loader.snapshot(), dump: &loader.finish().unwrap(), progress: &|_| {} });
    let [node, stored, manifest] = &list["items"].as_array().unwrap()[..] else { panic!("{list}") };
    assert_eq!(node["status"]["allocatable"]["cpu"], "2");
    let mut with_digest = stored_deployment(2);
    with_digest["metadata"]["annotations"] = stored["metadata"]["annotations"].clone();
    assert_eq!((stored, manifest), (&with_digest, &as_manifest(stored_deployment(5))));
}

/// JSON takes short cuts for stored objects that YAML does not.
#[test]
fn stored_workloads_read_the_same_from_json_and_yaml() {
    let (stored, manifest) = (stored_deployment(2), as_manifest(stored_deployment(5)));
    let mut faulty = stored.clone();
    faulty["spec"]["template"]["spec"]["priority"] = json!("high");
    for objects in
        [vec![&stored], vec![&stored, &manifest], vec![&manifest, &stored], vec![&stored, &stored], vec![&faulty]]
    {
        let [from_json, from_yaml] = ["", "--- "].map(|separator| {
            let text: String = objects.iter().map(|object| format!("{separator}{object}\n")).collect();
            let dump = load(text.as_bytes()).unwrap();
            format!("{:?} {:?}", dump.workloads, dump.warnings)
        });
        assert_eq!(from_json, from_yaml);
    }
}

#[test]
fn a_stored_workload_that_cannot_be_parsed_is_an_error() {
    let text = stored_deployment(77).to_string().replace("77", "1e999");
    let error = load(text.as_bytes()).unwrap_err();
    assert!(error.contains("in:1: Deployment default/web: invalid JSON: number out of range"), "{error}");
}

#[test]
fn progress_counts_the_objects_as_they_are_read_and_again_at_the_end() {
    let (sender, counts) = std::sync::mpsc::channel();
    let mut loader = Loader::default();
    loader.report_progress(move |count| sender.send(count).unwrap());
    loader.add_stream("in", format!("{POD}---\n{}", stored_deployment(1)).as_bytes());
    loader.finish().unwrap();
    assert_eq!(Vec::from_iter(counts), [1, 2, 0, 1]);
}
