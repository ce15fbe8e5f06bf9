//! Takes in one object: what it is, and what becomes of an earlier one of its name.

use saihai_objects::{Key, Kind, Object, Pod, Text};
use serde::Deserialize;
use serde_json::Value;

use super::{Body, Entry, KindInfo, Loader, Origin, Undecoded, files, normalise};
use crate::apply::apply;
use crate::json::{Head, Identity};
use crate::problem::Findings;
use crate::validate::Field;
use crate::{Location, Problem, WorkloadKind, WorkloadName, spelling};

impl Loader {
    pub(super) fn add_json(&mut self, head: Head, json: &[u8], origin: Origin) {
        let is_stored = head.metadata.as_ref().and_then(|meta| meta.uid.as_ref()).is_some_and(|uid| !uid.is_empty());
        let own_type = head.kind.map(|kind| (kind, head.api_version.unwrap_or_default()));
        if let Some((name, api_version)) = own_type.as_ref().or(self.item_type.as_ref())
            && !name.ends_with("List")
            && !files::is_slip(name, &self.kinds)
        {
            let Some(info) = self.kind_of(name, api_version) else {
                self.warnings.extend(self.misspelt_custom_kind(name, api_version, &origin));
                if !is_stored {
                    self.note_unmodelled(&name.clone(), &serde_json::from_slice(json).unwrap_or_default());
                }
                return;
            };
            // Most of a dump is these, and they need no second look.
            let is_plain = matches!(info.name, "Pod" | "Node") && is_stored && !self.options.keeps_snapshot;
            let decoded = info.kind.filter(|_| is_plain).map(|kind| self.decoder.decode(kind, json));
            if let Some(Ok(object)) = decoded
                && !object.meta().name.is_empty()
                && object.meta().namespace.is_empty() != info.is_namespaced
            {
                self.file_under(info, object.meta().key(), Entry::Ready(object), &origin);
                return;
            }
            // Admission learns nothing from a stored workload, so one that is new here is parsed only at the end.
            let can_wait = is_stored && WorkloadKind::from_name(info.name).is_some() && !self.options.keeps_snapshot;
            let (key, body) = (head.metadata.and_then(Identity::namespaced_key), Body::Json(json.into()));
            if let Some(key) = key.filter(|key| can_wait && !self.places.contains_key(&(info.id(), key.clone()))) {
                let workload = Undecoded { info, key: key.clone(), body, origin: origin.clone(), stored: None };
                self.file_under(info, key, Entry::Waiting(Box::new(workload)), &origin);
                return;
            }
            return self.add_known(info, body, origin);
        }
        self.add(Body::Json(json.into()), origin);
    }

    pub(super) fn add(&mut self, body: Body, origin: Origin) {
        let value = body.value();
        let text = |key: &str| value[key].as_str().filter(|text| !text.is_empty()).map(Text::from);
        let own_type = text("kind").map(|kind| (kind, text("apiVersion").unwrap_or_default()));
        match (own_type.or_else(|| self.item_type.clone()), &value) {
            (_, Value::Null) => {}
            (None, Value::Array(items)) => self.add_inner(items, None, &origin),
            (Some((kind, api_version)), _) if kind.ends_with("List") => {
                let item_type = files::item_type(Some(&kind), Some(&api_version));
                self.add_inner(value["items"].as_array().map_or(&[], Vec::as_slice), item_type, &origin);
            }
            (Some((kind, api_version)), Value::Object(_)) => {
                if let Some(info) = self.kind_of(&kind, &api_version) {
                    self.add_parsed(info, body, value, origin);
                } else if let Some(meant) = self
                    .kinds
                    .iter()
                    .map(|known| known.name)
                    .find(|known| known.eq_ignore_ascii_case(&kind) && *known != kind)
                {
                    self.errors.push(Problem::at(
                        &origin.file,
                        origin.line,
                        format!("there is no kind {kind}; did you mean {meant}?"),
                    ));
                } else if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
                    // No custom resource can be called this either, so it is a slip and not something to pass over.
                    let problem = Problem::at(&origin.file, origin.line, format!("{kind:?} is not the name of a kind"));
                    if self.is_lenient { &mut self.warnings } else { &mut self.errors }.push(problem);
                } else {
                    self.warnings.extend(self.misspelt_custom_kind(&kind, &api_version, &origin));
                    self.note_unmodelled(&kind, &value);
                }
            }
            _ => self.untyped.push((body, origin)),
        }
    }

    fn add_inner(&mut self, items: &[Value], item_type: Option<(Text, Text)>, origin: &Origin) {
        let outer = std::mem::replace(&mut self.item_type, item_type);
        items.iter().for_each(|item| self.add(Body::Json(item.to_string().into_bytes().into()), origin.clone()));
        self.item_type = outer;
    }

    pub(super) fn add_known(&mut self, info: KindInfo, body: Body, origin: Origin) {
        let value = body.value();
        self.add_parsed(info, body, value, origin);
    }

    /// `value` is that of `body`.
    fn add_parsed(&mut self, info: KindInfo, body: Body, mut value: Value, origin: Origin) {
        let text = |key: &str| value["metadata"][key].as_str().filter(|text| !text.is_empty());
        let generated = || Some(format!("{}{}", text("generateName")?, self.entries.len()).into());
        let default = if self.options.namespace.is_empty() { "default" } else { &self.options.namespace };
        let namespace = if info.is_namespaced { text("namespace").unwrap_or(default) } else { "" };
        let key = Key::new(namespace, text("name").map(Text::from).or_else(generated).unwrap_or_default());
        let is_stored = text("uid").is_some();
        normalise(info, &key, &mut value);

        let mut findings = Findings::default();
        if !is_stored {
            findings.object(info.name, &Field::root(&value));
            let template = WorkloadKind::from_name(info.name).map(WorkloadKind::template_path);
            // A Rollout may take its template from a Deployment.
            let template = template.filter(|_| !value["spec"]["workloadRef"].is_object());
            template.or((info.name == "Pod").then_some("")).inspect(|path| findings.pod(&Field::root(&value).at(path)));
            let spec = Field::root(&value).get("spec");
            match info.kind {
                Some(kind @ Kind::Custom(own)) => {
                    spelling::check_against_schema(&mut findings, &spec, &(own.spec_schema)(), kind.is_foreign())
                }
                Some(Kind::PodGroup) => spelling::check(&mut findings, &spec, spelling::POD_GROUP),
                _ => {}
            }
        } else if key.name.is_empty() {
            findings.error("metadata.name", "is required");
        }
        // A pod can't be changed, and a node is no one's to apply: each takes the place of the stored one.
        let can_be_applied = !matches!(info.name, "Pod" | "Node");
        let stored = self
            .stored_version(info, &key)
            .filter(|stored| can_be_applied && (!is_stored || is_edited(stored, &value)));
        if info.name == "Pod" && !is_stored {
            self.note_replaced_pod(info, &key);
        }
        // A manifest is laid over its stored object, whichever of them comes first.
        let earlier_manifest = if is_stored && can_be_applied { self.take_manifest(info, &key) } else { None };
        let applied = stored.as_ref().map(|stored| apply(stored, &value));
        findings.errors.extend(self.admission.learn(info.name, &key, applied.as_ref().unwrap_or(&value)).err());
        let mut kept = Vec::from_iter(stored.clone().filter(|_| self.options.keeps_snapshot));
        let object = Undecoded { info, key: key.clone(), body, origin: origin.clone(), stored };
        if self.report(findings, &object, is_stored) {
            kept.extend(self.options.keeps_snapshot.then(|| value.clone()));
            // A stored pod or node is final, so its text need not be kept. A fault in one is reported at the end.
            let final_kind = info.kind.filter(|_| is_stored && !can_be_applied);
            let decoded = final_kind.and_then(|kind| self.decoder.decode_value(kind, value).ok());
            let entry = decoded.map_or_else(|| Entry::Waiting(Box::new(object)), Entry::Ready);
            let place = self.file_under(info, key, entry, &origin);
            if self.options.keeps_snapshot {
                kept.iter_mut().for_each(|version| self.pruner.prune(&info, version));
                self.snapshot.put(place, &kept);
            }
        }
        if let Some((body, origin)) = earlier_manifest {
            self.add_known(info, body, origin);
        }
    }

    /// Leaves an empty entry, for the stored object to fill.
    fn take_manifest(&mut self, info: KindInfo, key: &Key) -> Option<(Body, Origin)> {
        let Entry::Waiting(earlier) = &mut self.entries[*self.places.get(&(info.id(), key.clone()))? as usize] else {
            return None;
        };
        let is_manifest = earlier.body.value()["metadata"]["uid"].as_str().is_none_or(str::is_empty);
        is_manifest.then(|| (std::mem::replace(&mut earlier.body, Body::Json(Box::default())), earlier.origin.clone()))
    }

    fn note_replaced_pod(&mut self, info: KindInfo, key: &Key) {
        let stored = match self.places.get(&(info.id(), key.clone())).map(|&place| &self.entries[place as usize]) {
            Some(Entry::Ready(Object::Pod(pod))) => Some(pod.spec.requests()),
            _ => self.stored_version(info, key).and_then(|value| Some(Pod::deserialize(&value).ok()?.spec.requests())),
        };
        self.replaced_pods.extend(stored.map(|requests| (key.clone(), requests)));
    }

    fn stored_version(&self, info: KindInfo, key: &Key) -> Option<Value> {
        let Entry::Waiting(earlier) = &self.entries[*self.places.get(&(info.id(), key.clone()))? as usize] else {
            return None;
        };
        let mut value = earlier.stored.clone().unwrap_or_else(|| earlier.body.value());
        normalise(info, key, &mut value);
        value["metadata"]["uid"].as_str().is_some_and(|uid| !uid.is_empty()).then_some(value)
    }

    /// An object of another kind may make pods all the same. Those of a stored one are in the input already.
    fn note_unmodelled(&mut self, kind: &str, value: &Value) {
        let name = value["metadata"]["name"].as_str().unwrap_or_default();
        let is_keda_minimum = kind == "ScaledObject" && value["spec"]["minReplicaCount"].as_u64() > Some(1);
        let makes_pods = is_keda_minimum || makes_pods(&value["spec"]) || makes_pods(&value["objects"]);
        if value["metadata"]["uid"].is_null() && kind != "CustomResourceDefinition" && makes_pods {
            // One of our kinds gets here only from another API group.
            let is_namesake = self.kinds.iter().any(|known| known.name == kind);
            let version = value["apiVersion"].as_str().filter(|_| is_namesake);
            let version = version.map(|version| format!(" (apiVersion {version})")).unwrap_or_default();
            self.unmodelled.push(format!("{kind} {name}{version}"));
        }
    }

    /// A warning for a kind that is nearly one of our plugins', in their API version.
    fn misspelt_custom_kind(&self, name: &str, api_version: &str, origin: &Origin) -> Option<Problem> {
        let mut in_version = self.options.custom_kinds.iter().filter(|kind| kind.api_version() == api_version);
        let meant = in_version.find(|kind| spelling::is_near(name, kind.name()))?;
        let message = format!("there is no kind {name}, so the object is left out; did you mean {meant}?");
        Some(Problem::at(&origin.file, origin.line, message))
    }

    fn file_under(&mut self, info: KindInfo, key: Key, entry: Entry, origin: &Origin) -> usize {
        if let Some(change) = &mut self.change {
            let name =
                WorkloadName { kind: info.name.into(), namespace: key.namespace.clone(), name: key.name.clone() };
            change.objects.push((name, Location { file: origin.file.to_string(), line: origin.line.max(1) }));
        }
        let next = self.entries.len();
        let place = *self.places.entry((info.id(), key.clone())).or_insert(next as u32) as usize;
        if place == next {
            self.entries.push(entry);
            (self.progress)(self.entries.len());
        } else {
            let is_laid_over = matches!(&entry, Entry::Waiting(manifest) if manifest.stored.is_some());
            let is_vacated = matches!(&self.entries[place], Entry::Waiting(earlier) if earlier.body.is_empty());
            if !is_laid_over && !is_vacated {
                self.repeats.push(format!("{} {key} ({}:{})", info.name, origin.file, origin.line));
            }
            self.entries[place] = entry;
        }
        place
    }
}

/// Whether `later` is a copy of `stored` whose spec someone has edited. The API server would have raised the generation.
fn is_edited(stored: &Value, later: &Value) -> bool {
    let is_same = |field: &str| stored["metadata"][field] == later["metadata"][field];
    is_same("uid") && is_same("generation") && stored["spec"] != later["spec"]
}

/// Whether there is a pod's spec anywhere inside, or what stands for one in operators' resources.
fn makes_pods(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            value["containers"].is_array()
                || ["container", "script"].iter().any(|step| value[step]["image"].is_string())
                || ["podTemplate", "podSpec", "podTemplateSpec"].iter().any(|part| value[part].is_object())
                || (value["driver"].is_object() && value["executor"].is_object())
                || fields.values().any(makes_pods)
        }
        Value::Array(items) => items.iter().any(makes_pods),
        _ => false,
    }
}
