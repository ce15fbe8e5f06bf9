//! Takes in files, streams and single objects, and gives a [`Dump`] or every problem that it found.

mod files;
mod finish;
mod intake;
mod kinds;

use std::sync::Arc;

use foldhash::HashMap;
use saihai_objects::{Decoder, Key, Kind, Object, Resources, Text};
use serde_json::{Value, json};

pub use self::kinds::KindInfo;
use crate::admission::{Admission, set};
use crate::json::Head;
use crate::problem::Findings;
use crate::pruner::Pruner;
use crate::{Change, Document, Lines, Problem, SnapshotItems, Warning, upgrade};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For manifests that name none; `default` if empty.
    pub namespace: Text,
    /// Whether the ExtendedResourceToleration admission plugin is on.
    pub tolerates_extended_resources: bool,
    /// Whether a field that is misspelt or misplaced is an error.
    pub is_strict: bool,
    /// Whether to keep what [`Loader::snapshot`] gives.
    pub keeps_snapshot: bool,
    /// Whether to read ScaledObjects, VerticalPodAutoscalers and NodePools too.
    pub reads_kinds_for_sizing: bool,
    /// The kinds that plugins define. Objects of other custom kinds are passed over.
    pub custom_kinds: Vec<Kind>,
}

/// Where an object came from.
#[derive(Clone)]
struct Origin {
    file: Arc<str>,
    line: usize,
}

/// An object's text, kept for a manifest since it can be admitted only once everything has been read.
#[derive(Clone)]
enum Body {
    Json(Box<[u8]>),
    Yaml(Box<(Value, Lines)>),
}

impl Body {
    fn value(&self) -> Value {
        self.parse().unwrap_or_default()
    }

    /// The reader only skims JSON, so this is where too deep a nesting or too large a number shows.
    fn parse(&self) -> serde_json::Result<Value> {
        match self {
            Self::Json(bytes) => serde_json::from_slice(bytes),
            Self::Yaml(parsed) => Ok(parsed.0.clone()),
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Json(bytes) if bytes.is_empty())
    }

    fn line_of(&self, field: &str, start: usize) -> usize {
        match self {
            Self::Yaml(parsed) => parsed.1.of(field),
            Self::Json(_) if start == 0 => 0,
            Self::Json(bytes) => {
                let documents = Document::parse_all(bytes).unwrap_or_default();
                documents.first().map_or(start, |document| start + document.lines.of(field) - 1)
            }
        }
    }
}

/// An object that has been read, and not yet admitted and decoded.
#[derive(Clone)]
struct Undecoded {
    info: KindInfo,
    key: Key,
    body: Body,
    origin: Origin,
    /// The stored object that this manifest is laid over.
    stored: Option<Value>,
}

#[derive(Clone)]
enum Entry {
    Ready(Object),
    Waiting(Box<Undecoded>),
}

pub struct Loader {
    options: Options,
    kinds: Vec<KindInfo>,
    decoder: Decoder,
    admission: Admission,
    entries: Vec<Entry>,
    /// Each object's place in `entries`, and in `snapshot`.
    places: HashMap<(&'static str, Key), u32>,
    snapshot: SnapshotItems,
    pruner: Pruner,
    progress: Box<dyn Fn(usize) + Send>,
    /// The kind and API version of the items of the list being read, once known.
    item_type: Option<(Text, Text)>,
    /// Items without a kind, in a list that gives its own only after them.
    untyped: Vec<(Body, Origin)>,
    /// Whether what is not Kubernetes is passed over, as in a folder.
    is_lenient: bool,
    /// Whether the objects include all that a cluster lists.
    is_listed: bool,
    server_version: Option<saihai_objects::MinorVersion>,
    taken_at: Option<saihai_objects::Time>,
    /// `None` unless it is a fork.
    change: Option<Change>,
    /// The manifests that make pods in a way that we don't know.
    unmodelled: Vec<String>,
    /// The requests of each stored pod whose place a manifest has taken.
    replaced_pods: HashMap<Key, Resources>,
    repeats: Vec<String>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    source_warnings: Vec<Warning>,
}

impl Default for Loader {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Loader {
    pub fn new(options: Options) -> Self {
        let mut admission = Admission::default();
        admission.tolerates_extended_resources = options.tolerates_extended_resources;
        Self {
            kinds: KindInfo::all(&options),
            options,
            decoder: Decoder::default(),
            admission,
            entries: Vec::new(),
            places: HashMap::default(),
            snapshot: SnapshotItems::default(),
            pruner: Pruner::default(),
            progress: Box::new(|_| {}),
            item_type: None,
            untyped: Vec::new(),
            is_lenient: false,
            is_listed: false,
            server_version: None,
            taken_at: None,
            change: None,
            unmodelled: Vec::new(),
            replaced_pods: HashMap::default(),
            repeats: Vec::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            source_warnings: Vec::new(),
        }
    }

    /// A second loader with all that this one has read. It takes note of where its further objects come from.
    pub fn fork(&self) -> Self {
        Self {
            admission: self.admission.clone(),
            entries: self.entries.clone(),
            places: self.places.clone(),
            is_listed: self.is_listed,
            server_version: self.server_version,
            taken_at: self.taken_at,
            change: Some(Change::default()),
            unmodelled: self.unmodelled.clone(),
            replaced_pods: self.replaced_pods.clone(),
            repeats: self.repeats.clone(),
            errors: self.errors.clone(),
            warnings: self.warnings.clone(),
            source_warnings: self.source_warnings.clone(),
            ..Self::new(self.options.clone())
        }
    }

    /// The kinds that it reads.
    pub fn kinds(&self) -> &[KindInfo] {
        &self.kinds
    }

    /// `progress` is told how many objects have been read, and later how many of them [`Loader::finish`] has been through.
    pub fn report_progress(&mut self, progress: impl Fn(usize) + Send + 'static) {
        self.progress = Box::new(progress);
    }

    /// How many objects of its kinds it has read.
    pub fn object_count(&self) -> usize {
        self.entries.len()
    }

    fn kind_of(&self, name: &str, api_version: &str) -> Option<KindInfo> {
        self.kinds.iter().find(|info| info.describes(name, api_version)).copied()
    }

    /// Adds an object as a cluster lists it. `source` names the cluster in messages.
    pub fn add_listed(&mut self, info: &KindInfo, json: &[u8], source: &Arc<str>) {
        let (kind, api_version) = (Some(info.name.into()), Some(info.api_version.into()));
        let head = Head { kind, api_version, ..serde_json::from_slice(json).unwrap_or_default() };
        self.add_json(head, json, Origin { file: source.clone(), line: 0 });
    }

    /// Takes note that a cluster was asked for every kind.
    pub fn note_listed(&mut self, server_version: Option<saihai_objects::MinorVersion>) {
        self.server_version = server_version;
        self.is_listed = true;
    }

    /// Adds a warning about the source as a whole.
    pub fn warn(&mut self, warning: Warning) {
        self.source_warnings.push(warning);
    }

    /// What was read, cut down to an allow-list of fields.
    pub fn snapshot(&mut self) -> SnapshotItems {
        std::mem::take(&mut self.snapshot)
    }

    /// Notes what was found, and returns whether the object can be used. A fault in a stored object is only a warning.
    fn report(
        &mut self,
        findings: Findings,
        Undecoded { info, key, body, origin, .. }: &Undecoded,
        is_stored: bool,
    ) -> bool {
        let locate = |(field, message): (String, String)| {
            let object = format!(
                "{} {}",
                info.name,
                if key.name.is_empty() { "without a name".into() } else { key.to_string() }
            );
            let line = body.line_of(&field, origin.line);
            Problem { object, field, ..Problem::at(&origin.file, line, message) }
        };
        let locate_gap = |finding| Problem { is_gap: true, ..locate(finding) };
        let is_sound = findings.errors.is_empty();
        for problem in findings.ignored.into_iter().map(locate) {
            self.change.iter_mut().for_each(|change| change.ignored_fields.push(problem.clone()));
            if self.options.is_strict { &mut self.errors } else { &mut self.warnings }.push(problem);
        }
        self.warnings.extend(findings.warnings.into_iter().map(locate));
        self.warnings.extend(findings.gaps.into_iter().map(locate_gap));
        if is_stored {
            let left_out = |(field, why)| locate_gap((field, format!("{why}; the object is left out")));
            self.warnings.extend(findings.errors.into_iter().map(left_out));
        } else {
            self.errors.extend(findings.errors.into_iter().map(locate));
        }
        is_sound
    }
}

/// Puts in what the context supplied, and brings older shapes up to date.
fn normalise(info: KindInfo, key: &Key, value: &mut Value) {
    set(value, &["kind"], json!(info.name));
    set(value, &["apiVersion"], json!(info.api_version));
    let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    for (field, text) in [("name", &key.name), ("namespace", &key.namespace)] {
        if metadata.get(field).is_none_or(|own| own.is_null() || own.is_string()) {
            if text.is_empty() {
                metadata.remove(field)
            } else {
                metadata.insert(field.into(), json!(text))
            };
        }
    }
    upgrade::device_api(info.name, value);
}
