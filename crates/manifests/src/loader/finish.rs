//! Once everything has been read: manifests are admitted, and workloads get their blueprints.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use saihai_objects::{
    Interner, Key, Kind, Meta, Object, OwnerReference, PersistentVolumeClaim, Pod, PodSpec, Resource, ResourceClaim,
    StorageClass, Text,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Entry, KindInfo, Loader, normalise};
use crate::admission::{default_host_ports, set};
use crate::apply::apply;
use crate::json::without_position;
use crate::problem::Findings;
use crate::validate::Field;
use crate::workload::add_daemon_tolerations;
use crate::{
    Blueprint, Dump, MAX_PODS, Problem, Problems, Warning, Workload, WorkloadKind, immutable, template_digest,
};

#[derive(Default)]
struct Assembly {
    dump: Dump,
    specs: Interner<PodSpec>,
    classes: HashMap<Text, StorageClass>,
    claims: HashSet<Key>,
    /// For each Deployment that a Rollout takes its template from, the template as it is stored and as it will be.
    lent_templates: HashMap<Key, [Value; 2]>,
}

impl Loader {
    pub fn finish(mut self) -> Result<Dump, Problems> {
        let mut assembly = Assembly { lent_templates: self.lent_templates(), ..Assembly::default() };
        let is_partial = self.source_warnings.iter().any(|warning| matches!(warning, Warning::Forbidden { .. }));
        assembly.dump.is_listed = self.is_listed && !is_partial;
        assembly.dump.server_version = self.server_version;
        self.admission.knows_all_classes = assembly.dump.is_listed;
        for ((kind, key), place) in std::mem::take(&mut self.places) {
            match &self.entries[place as usize] {
                Entry::Waiting(waiting) if kind == Kind::StorageClass.name() => {
                    let class = StorageClass::deserialize(waiting.body.value());
                    assembly.classes.insert(key.name, class.unwrap_or_default());
                }
                _ if kind == Kind::PersistentVolumeClaim.name() => {
                    assembly.claims.insert(key);
                }
                _ => {}
            }
        }
        for (done, entry) in std::mem::take(&mut self.entries).into_iter().enumerate() {
            (self.progress)(done);
            match entry {
                Entry::Ready(object) => assembly.dump.objects.push(object),
                Entry::Waiting(waiting) => {
                    let mut findings = Findings::default();
                    let mut value = match waiting.body.parse() {
                        Ok(value) => value,
                        Err(error) => {
                            findings.error("", format!("invalid JSON: {}", without_position(&error)));
                            self.report(findings, &waiting, false);
                            continue;
                        }
                    };
                    normalise(waiting.info, &waiting.key, &mut value);
                    let is_stored = value["metadata"]["uid"].as_str().is_some_and(|uid| !uid.is_empty());
                    let mut stored = waiting.stored.clone();
                    if !is_stored
                        && waiting.info.is_namespaced
                        && self.admission.lacks_namespace(&waiting.key.namespace)
                    {
                        let message = format!(
                            "the cluster has no namespace {}, which is taken to be made first",
                            waiting.key.namespace
                        );
                        findings.gap("metadata.namespace", message);
                    }
                    if let Some(lender) = template_lender(waiting.info, &waiting.key, &value) {
                        let Some([before, after]) = assembly.lent_templates.get(&lender) else {
                            self.unmodelled
                                .push(format!("Rollout {}, whose workloadRef is not in the input,", waiting.key));
                            continue;
                        };
                        // A change to the Deployment's template is one to the Rollout's.
                        stored = stored.or_else(|| (is_stored && before != after).then(|| value.clone()));
                        stored.iter_mut().for_each(|stored| set(stored, &["spec", "template"], before.clone()));
                        set(&mut value, &["spec", "template"], after.clone());
                    }
                    match &stored {
                        Some(stored) => self.lay_over(waiting.info, stored, &value, &mut assembly, &mut findings),
                        None => self.assemble(waiting.info, value, is_stored, &mut assembly, &mut findings),
                    }
                    self.report(findings, &waiting, is_stored);
                }
            }
        }
        let mut dump = assembly.dump;
        (dump.taken_at, dump.change) = (self.taken_at, self.change.unwrap_or_default());
        for (key, template) in std::mem::take(&mut self.admission.claim_templates) {
            // One that can't be read gives no claim, and is an error where a manifest names it.
            let claim = self.decoder.decode_value(Kind::ResourceClaim, template).ok();
            dump.claim_templates.extend(claim.and_then(|claim| Some((key, ResourceClaim::clone(claim.get()?)))));
        }
        dump.limit_ranges = self.admission.limits;
        let of_kubernetes = dump.autoscalers.horizontal.iter().filter(|autoscaler| !autoscaler.is_keda);
        let autoscaled: HashMap<_, _> = of_kubernetes.map(|autoscaler| (&autoscaler.workload, autoscaler)).collect();
        // An autoscaler leaves a workload of no replicas alone.
        for workload in dump.workloads.iter_mut().filter(|workload| workload.replicas > 0) {
            if let Some(autoscaler) = autoscaled.get(&workload.name()) {
                workload.rescale(workload.replicas.min(autoscaler.max_replicas).max(autoscaler.min_replicas));
            }
        }
        if dump.all::<Pod>().count() > MAX_PODS {
            self.errors.push(Problem::at("", 0, format!("the input has more than {MAX_PODS} pods, the limit")));
        }
        if !self.errors.is_empty() {
            return Err(Problems(self.errors));
        }
        dump.warnings = self.source_warnings;
        dump.warnings.extend(crate::warning::fold(self.warnings));
        if !self.unmodelled.is_empty() {
            dump.warnings.push(Warning::Unmodelled { objects: self.unmodelled });
        }
        if !self.repeats.is_empty() {
            dump.warnings.push(Warning::Repeated { objects: self.repeats });
        }
        Ok(dump)
    }

    fn lent_templates(&self) -> HashMap<Key, [Value; 2]> {
        let waiting = |kind: &'static str, key: Key| match self.entries.get(*self.places.get(&(kind, key))? as usize)? {
            Entry::Waiting(waiting) => Some(waiting),
            Entry::Ready(_) => None,
        };
        let rollouts = self.places.keys().filter(|(kind, _)| *kind == WorkloadKind::Rollout.name());
        let lent = |(kind, key): &(&'static str, Key)| {
            let rollout = waiting(kind, key.clone())?;
            let lender = waiting("Deployment", template_lender(rollout.info, key, &rollout.body.value())?)?;
            let latest = lender.body.value();
            let before = lender.stored.as_ref().unwrap_or(&latest);
            let templates = [before, &apply(before, &latest)].map(|version| version["spec"]["template"].clone());
            Some((lender.key.clone(), templates))
        };
        rollouts.filter_map(lent).collect()
    }

    /// Assembles the object that `kubectl apply` makes of a stored one and a manifest.
    fn lay_over(
        &mut self,
        info: KindInfo,
        stored: &Value,
        manifest: &Value,
        out: &mut Assembly,
        findings: &mut Findings,
    ) {
        // An edited copy of the stored object lacks only what is to go.
        let is_whole = manifest["metadata"]["uid"] == stored["metadata"]["uid"];
        let mut applied = if is_whole { manifest.clone() } else { apply(stored, manifest) };
        let Some(kind) = WorkloadKind::from_name(info.name) else {
            // The status of a budget that changes is worked out anew.
            if info.kind == Some(Kind::PodDisruptionBudget) && applied["spec"] != stored["spec"] {
                set(&mut applied, &["metadata", "uid"], json!(""));
                set(&mut applied, &["status"], Value::Null);
            }
            return self.assemble(info, applied, true, out, findings);
        };
        // A snapshot lacks much of the template, so only its digest can show that the manifest changes nothing.
        if template_digest::is_that_of(manifest, stored, kind) {
            let path = Vec::from_iter(kind.template_path().split('.'));
            set(&mut applied, &path, Field::root(stored).at(kind.template_path()).value.clone());
        }
        if let Some(field) = immutable::changed_field(kind, &stored["spec"], &applied["spec"]) {
            let message = "is changed, which the API server refuses unless the object is deleted first";
            findings.gap(format!("spec.{field}"), message);
        }
        if let Some(field) = immutable::omitted_from_helm_release(stored, manifest).filter(|_| !is_whole) {
            let message = "is omitted, so the stored one is kept; helm upgrade removes it if an earlier release had it";
            findings.gap(format!("spec.template.spec.{field}"), message);
        }
        let before = self.workload(kind, info, stored, out, &mut Findings::default());
        // From here on it is a manifest, which an object without a uid is.
        set(&mut applied, &["metadata", "uid"], json!(""));
        let count = out.dump.workloads.len();
        self.assemble(info, applied, false, out, findings);
        if let Some((after, before)) = out.dump.workloads.get_mut(count).zip(before) {
            after.succeed(before);
        }
    }

    fn assemble(
        &mut self,
        info: KindInfo,
        mut value: Value,
        is_stored: bool,
        out: &mut Assembly,
        findings: &mut Findings,
    ) {
        if info.name == "Pod" && !is_stored {
            let Some(blueprint) = self.blueprint(&Field::root(&value), &value["metadata"], out, findings) else {
                return;
            };
            let replica = blueprint.replica(blueprint.pod.meta.name.clone());
            if self
                .replaced_pods
                .get(&replica.pod.meta.key())
                .is_some_and(|stored| *stored != replica.pod.spec.requests())
            {
                findings
                    .gap("spec", "has other requests, which the API server refuses unless the pod is deleted first");
            }
            out.dump.new_pods.insert(replica.pod.meta.key(), blueprint.refusal);
            let is_new = |claim: &Object| {
                claim.kind() != Kind::PersistentVolumeClaim || !out.claims.contains(&claim.meta().key())
            };
            out.dump.objects.extend(replica.claims.into_iter().filter(is_new));
            return out.dump.objects.push(replica.pod.into());
        }
        if !is_stored {
            self.admission.complete(info.id(), &mut value);
        }
        match info.name {
            "PersistentVolumeClaim" if !is_stored => {
                let claim = PersistentVolumeClaim::deserialize(&value).unwrap_or_default();
                self.check_size_of(&claim, &claim.meta.namespace, "spec.resources", findings);
            }
            "ResourceQuota" => match saihai_objects::from_value(&value) {
                Ok(quota) => out.dump.quotas.push(quota),
                Err(error) => findings.error(error.field, error.message),
            },
            kind => out.dump.autoscalers.learn(kind, &value),
        }
        if let Some(kind) = WorkloadKind::from_name(info.name) {
            let mut own = Findings::default();
            let workload = self.workload(kind, info, &value, out, &mut own);
            // What a cluster's own workloads lack in a partial dump matters only if they are to make pods.
            findings.warnings.extend(own.warnings.into_iter().filter(|_| !is_stored));
            findings.gaps.extend(own.gaps.into_iter().filter(|_| !is_stored));
            findings.errors.extend(own.errors);
            out.dump.workloads.extend(workload);
        }
        if let Some(kind) = info.kind {
            match self.decoder.decode_value(kind, value) {
                Ok(object) => out.dump.objects.push(object),
                Err(error) => findings.error(error.field, error.message),
            }
        }
    }

    fn decode<T: Resource + Clone>(&mut self, value: Value, path: &str, findings: &mut Findings) -> Option<T> {
        let decoded = self.decoder.decode_value(T::KIND, value);
        let object = decoded
            .map_err(|error| findings.error(format!("{path}.{}", error.field).trim_matches('.'), error.message))
            .ok()?;
        object.get::<T>().cloned().map(Arc::unwrap_or_clone)
    }

    fn workload(
        &mut self,
        kind: WorkloadKind,
        info: KindInfo,
        value: &Value,
        out: &mut Assembly,
        findings: &mut Findings,
    ) -> Option<Workload> {
        let meta: Meta =
            self.decode::<saihai_objects::Namespace>(json!({"metadata": value["metadata"]}), "", findings)?.meta;
        let template = Field::root(value).at(kind.template_path());
        let own = &template.value["metadata"];
        let mut metadata =
            json!({"namespace": meta.namespace, "labels": own["labels"], "annotations": own["annotations"]});
        if let Some(revisions) = kind.revisions() {
            // It stands in for the real hash, so that `matchLabelKeys` can name it.
            set(&mut metadata, &["labels", revisions.label], json!("new"));
        }
        let mut blueprint = self.blueprint(&template, &metadata, out, findings)?;
        let (api_version, name, uid) = (info.api_version.into(), meta.name.clone(), meta.uid.clone());
        blueprint.pod.meta.owner_references =
            [OwnerReference { api_version, kind: info.name.into(), name, uid, controller: true }].into();
        if kind == WorkloadKind::DaemonSet {
            blueprint.pod.spec.edit(|spec| add_daemon_tolerations(spec, template.value["spec"]["hostNetwork"] == true));
        }
        let mut workload = Workload::new(kind, value, meta, blueprint, out.dump.objects.len());
        for template in Field::root(value).at("spec.volumeClaimTemplates").items() {
            let name: Text = template.at("metadata.name").text().into();
            let last = (workload.ordinals.first + workload.replicas).saturating_sub(1);
            let last_claim = Key::new(workload.meta.namespace.clone(), format!("{name}-{}-{last}", workload.meta.name));
            // Nothing is guessed about claims that exist.
            let findings = if out.claims.contains(&last_claim) { &mut Findings::default() } else { &mut *findings };
            match self.claim(&template, &workload.meta.namespace, out, findings) {
                Some(claim) => workload.blueprint.lasting_claims.push((name, claim)),
                None => workload.blueprint.unmodelled_claims.push(name),
            }
        }
        let selects_own =
            workload.selector.as_ref().is_none_or(|selector| selector.matches(&workload.blueprint.pod.meta.labels));
        if let Some(problem) = workload.strategy.problem(kind).filter(|_| workload.is_changed) {
            findings
                .error(if kind == WorkloadKind::DaemonSet { "spec.updateStrategy" } else { "spec.strategy" }, problem);
        }
        // OpenShift labels the pods itself.
        if !selects_own && kind != WorkloadKind::DeploymentConfig {
            findings.error("spec.selector", "does not match the labels of the pod template");
        }
        Some(workload)
    }

    /// Admits a pod's manifest, or a template.
    fn blueprint(
        &mut self,
        written: &Field<'_>,
        metadata: &Value,
        out: &mut Assembly,
        findings: &mut Findings,
    ) -> Option<Blueprint> {
        let mut value = json!({"metadata": metadata, "spec": written.value["spec"], "status": written.value["status"]});
        default_host_ports(&mut value["spec"]);
        let mut blueprint = Blueprint { pod: self.decode(value, &written.path, findings)?, ..Blueprint::default() };
        blueprint.own_node_selector = self.admission.node_selector_for_daemons(&blueprint.pod);
        blueprint.refusal = self.admission.admit(&mut blueprint.pod, written, findings);
        for volume in written.at("spec.volumes").items().iter().filter(|volume| volume.value["ephemeral"].is_object()) {
            let name: Text = volume.get("name").text().into();
            match self.claim(&volume.at("ephemeral.volumeClaimTemplate"), &blueprint.pod.meta.namespace, out, findings)
            {
                Some(claim) => blueprint.ephemeral_claims.push((name, claim)),
                None => blueprint.pod.spec.edit(|spec| spec.volumes.retain(|other| other.name != name)),
            }
        }
        for entry in blueprint.pod.spec.clone().resource_claims.iter() {
            let is_made = blueprint.pod.status.resource_claim_statuses.iter().any(|made| made.name == entry.name);
            let Some(name) = entry.resource_claim_template_name.as_ref().filter(|_| !is_made) else { continue };
            let field = written.at("spec.resourceClaims").path;
            match self
                .admission
                .claim_templates
                .get(&Key::new(blueprint.pod.meta.namespace.clone(), name.clone()))
                .cloned()
            {
                Some(template) => {
                    blueprint.device_claims.push((entry.name.clone(), self.decode(template, &field, findings)?))
                }
                None => findings.warn(
                    field,
                    format!("the ResourceClaimTemplate {name} is not in the input, so the pod waits for it"),
                ),
            }
        }
        out.specs.share(&mut blueprint.pod.spec);
        Some(blueprint)
    }

    fn check_size_of(&self, claim: &PersistentVolumeClaim, namespace: &Text, path: &str, findings: &mut Findings) {
        if let Some(refusal) = claim.size().and_then(|size| self.admission.claim_refusal(namespace, size)) {
            findings.gap(path, refusal);
        }
    }

    /// The claim that a template gives, if it has a say in where the pod goes.
    fn claim(
        &mut self,
        template: &Field<'_>,
        namespace: &Text,
        out: &Assembly,
        findings: &mut Findings,
    ) -> Option<PersistentVolumeClaim> {
        let mut value = template.value.clone();
        set(&mut value, &["status"], Value::Null);
        self.admission.complete(Kind::PersistentVolumeClaim.name(), &mut value);
        let claim: PersistentVolumeClaim = self.decode(value, &template.path, findings)?;
        let (class, guess) = (claim.class(), "so the volume is taken to be within reach of every node");
        self.check_size_of(&claim, namespace, &template.path, findings);
        match out.classes.get(class) {
            Some(known) if known.waits_for_first_consumer() => return Some(claim),
            Some(known) if known.provisioner == "kubernetes.io/no-provisioner" => findings.gap(
                &template.path,
                format!("the StorageClass {class} makes no volumes, and a free one is taken to be there for each pod"),
            ),
            Some(_) => findings.warn(
                &template.path,
                format!("the StorageClass {class} picks the volume's place before the pod's, {guess}"),
            ),
            None if class.is_empty() => {
                findings.gap(&template.path, format!("the input has no default StorageClass, {guess}"))
            }
            None => findings.gap(&template.path, format!("the StorageClass {class} is not in the input, {guess}")),
        }
        None
    }
}

/// The Deployment that a Rollout's `workloadRef` names.
fn template_lender(info: KindInfo, key: &Key, object: &Value) -> Option<Key> {
    let name = object["spec"]["workloadRef"]["name"].as_str().filter(|_| info.name == WorkloadKind::Rollout.name())?;
    Some(Key::new(key.namespace.clone(), name))
}
