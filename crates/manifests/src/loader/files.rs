//! Files, folders and streams.

mod broken;
mod place;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use saihai_objects::Text;

use self::place::Place;
use super::{Body, Entry, KindInfo, Loader, Origin};
use crate::json::{self, Found};
use crate::provenance::{KINDS_NOT_IN_FIRST_FORMAT, Provenance};
use crate::{Problem, ReadError, Warning, logs, source, yaml};

const EXTENSIONS: [&str; 5] = [".yaml", ".yml", ".json", ".jsonl", ".ndjson"];
/// Deep enough for any support bundle.
const MAX_FOLDER_DEPTH: usize = 16;
/// White space before the first two characters that count, which tell JSON from YAML.
const SNIFFED_BYTES: u64 = 4096;

impl Loader {
    /// Reads a file, or the YAML and JSON files in a folder and below it, in the order of their names.
    pub fn add_path(&mut self, path: &Path) {
        if !path.is_dir() {
            return self.add_file(path);
        }
        let mut files = Vec::new();
        let problem = match list(path, 0, &mut files) {
            Err(error) => Some(format!("cannot read it: {error}")),
            Ok(()) => files.is_empty().then(|| "the folder has no YAML or JSON file".into()),
        };
        self.errors.extend(problem.map(|problem| Problem::at(&path.display().to_string(), 0, problem)));
        self.is_lenient = true;
        files.iter().for_each(|file| self.add_file(file));
        self.is_lenient = false;
    }

    fn add_file(&mut self, path: &Path) {
        let name = path.display().to_string();
        let place = Place::of(path);
        let outcome = fs::File::open(path).map_err(ReadError::from).and_then(|file| self.read(&name, file, &place));
        match outcome {
            Ok(()) => {}
            Err(error) if self.is_lenient && !self.could_matter(path, &place) => self.pass_over(error.in_file(&name)),
            Err(error) => self.errors.push(error.in_file(&name)),
        }
    }

    /// Reads YAML or JSON. `name` stands for it in messages.
    pub fn add_stream(&mut self, name: &str, stream: impl Read) {
        if let Err(error) = self.read(name, stream, &Place::default()) {
            self.errors.push(error.in_file(name));
        }
    }

    fn could_matter(&self, broken_file: &Path, place: &Place) -> bool {
        let text = fs::File::open(broken_file).and_then(|file| source::decode(Box::new(file)));
        text.and_then(source::read_whole).map_or(true, |text| broken::could_matter(place, &text, &self.kinds))
    }

    fn pass_over(&mut self, broken_file: Problem) {
        for warning in &mut self.source_warnings {
            if let Warning::BrokenFiles(files) = warning {
                return files.push(broken_file);
            }
        }
        self.warn(Warning::BrokenFiles(vec![broken_file]));
    }

    fn note_empty(&mut self, name: &str, place: &Place) {
        let matters = !self.is_lenient || place.is_for_one_of(&self.kinds);
        for warning in &mut self.source_warnings {
            if let Warning::EmptyFiles { files, could_matter } = warning {
                *could_matter |= matters;
                return files.push(name.into());
            }
        }
        self.warn(Warning::EmptyFiles { files: vec![name.into()], could_matter: matters });
    }

    fn read(&mut self, name: &str, stream: impl Read, place: &Place) -> Result<(), ReadError> {
        let outcome = self.parse(&name.into(), Box::new(stream), place);
        self.item_type = None;
        let untyped = std::mem::take(&mut self.untyped);
        outcome?;
        for (body, origin) in untyped {
            let value = body.value();
            if let Some(kind) = place.kind_of(&value, &self.kinds) {
                self.add_known(kind, body, origin);
                continue;
            }
            let message = if value.is_object() { "the object has no kind" } else { "this is not a Kubernetes object" };
            let problem = Problem::at(name, origin.line, message);
            // A folder holds other things too: a chart's values, a bundle's own notes. But `pods.json` may hold the
            // error message of the command that was to fill it.
            let is_in_place_of_objects = place.is_named_for_one_of(&self.kinds);
            let looks_like_an_object = !value["metadata"]["name"].is_null() && !value["spec"].is_null();
            if !self.is_lenient || (is_in_place_of_objects && value.is_object()) {
                self.errors.push(problem);
            } else if is_in_place_of_objects || looks_like_an_object {
                self.warnings.push(problem);
            }
        }
        Ok(())
    }

    fn parse(&mut self, file: &Arc<str>, stream: source::Source<'_>, place: &Place) -> Result<(), ReadError> {
        let (start, stream) = source::decode(stream).and_then(|text| source::peek(text, SNIFFED_BYTES))?;
        let origin = |line| Origin { file: file.clone(), line };
        if json::is_json(&start) {
            return json::Reader::new(stream).read(&mut |found| match found {
                Found::Object(head, bytes, line) => self.add_json(head, bytes, origin(line)),
                Found::List { head, has_ended } => {
                    let item_type = item_type(head.kind.as_deref(), head.api_version.as_deref());
                    if has_ended {
                        if head.kind.as_deref() == Some("List") {
                            self.note_provenance(Provenance::of(&head.list_fields, head.has_items_before_kind));
                        }
                        self.end_list(item_type);
                    } else {
                        self.item_type = item_type;
                    }
                }
            });
        }
        let text = logs::remove(source::read_whole(stream)?)?;
        if yaml::is_empty(&text) {
            self.note_empty(file, place);
        }
        yaml::read(&text, true, &mut |document, is_item| {
            let (value, line) = (&document.value, document.lines.of(""));
            if !is_item && value["items"].is_array() {
                if value["kind"] == "List" {
                    let has_items_before_kind = document.lines.of("items") < document.lines.of("kind");
                    self.note_provenance(Provenance::of(value, has_items_before_kind));
                }
                self.end_list(item_type(value["kind"].as_str(), value["apiVersion"].as_str()));
            } else {
                self.add(Body::Yaml(Box::new((document.value, document.lines))), origin(line));
            }
        })
    }

    fn note_provenance(&mut self, provenance: Provenance) {
        self.source_warnings.extend(provenance.forbidden);
        self.is_listed |= provenance.is_listed;
        self.server_version = self.server_version.or(provenance.server_version);
        self.taken_at = self.taken_at.into_iter().chain(provenance.taken_at).min();
        let has_later_kinds = || self.places.keys().any(|(kind, _)| KINDS_NOT_IN_FIRST_FORMAT.contains(kind));
        // Other tools write such a List too, but they keep the resourceVersion.
        let is_unpruned = |entry: &Entry| match entry {
            Entry::Ready(object) => !object.meta().resource_version.is_empty(),
            Entry::Waiting(waiting) => waiting.body.value()["metadata"]["resourceVersion"].is_string(),
        };
        if provenance.looks_like_first_format
            && !self.source_warnings.contains(&Warning::OldSnapshot)
            && !self.entries.last().is_some_and(is_unpruned)
            && !has_later_kinds()
        {
            self.warn(Warning::OldSnapshot);
        }
    }

    fn end_list(&mut self, item_type: Option<(Text, Text)>) {
        self.item_type = item_type;
        if self.item_type.is_some() {
            std::mem::take(&mut self.untyped).into_iter().for_each(|(body, origin)| self.add(body, origin));
        }
        self.item_type = None;
    }
}

pub(super) fn item_type(list_kind: Option<&str>, api_version: Option<&str>) -> Option<(Text, Text)> {
    let kind = list_kind?.strip_suffix("List").filter(|kind| !kind.is_empty())?;
    Some((kind.into(), api_version.unwrap_or_default().into()))
}

/// Whether `name` can't be a kind, or is one of `kinds` in the wrong case.
pub(super) fn is_slip(name: &str, kinds: &[KindInfo]) -> bool {
    name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        || kinds.iter().any(|kind| kind.name.eq_ignore_ascii_case(name) && kind.name != name)
}

fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.starts_with('.') {
            continue;
        }
        if path.is_dir() && !path.is_symlink() && depth < MAX_FOLDER_DEPTH {
            list(&path, depth + 1, files)?;
        } else if path.is_file() && EXTENSIONS.iter().any(|extension| name.trim_end_matches(".gz").ends_with(extension))
        {
            files.push(path);
        }
    }
    Ok(())
}
