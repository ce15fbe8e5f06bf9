//! The schemas of CustomResourceDefinitions, made from types that derive [`JsonSchema`].
//!
//! Doc comments become descriptions. What only Kubernetes can say is added with `#[schemars(transform = …)]` and
//! [`server_default`], [`cel_rule`] or [`list_map_keys`]. A struct with `#[serde(default)]` has no required fields
//! unless it lists them with `#[schemars(extend("required" = […]))]`.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{Labels, ResourceList, Selector, Time};

/// Holds a [`server_default`] until the defaults that schemars takes from serde have been removed.
const SERVER_DEFAULT: &str = "x-server-default";

/// The schema of `T` in the form that the API server asks for: every type inlined, and no null types.
///
/// `T` must not contain itself, and its enums must be plain names.
pub fn structural_schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(make_structural));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Has the API server fill in an absent field. `#[serde(default)]` does not: it says only how we read one.
pub fn server_default(value: impl Into<Value>) -> impl FnMut(&mut Schema) {
    let value = value.into();
    move |schema| {
        schema.insert(SERVER_DEFAULT.into(), value.clone());
    }
}

/// Has the API server refuse, with `message`, a value for which the CEL expression `rule` is false.
pub fn cel_rule(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert_with(|| json!([]));
        if let Value::Array(rules) = rules {
            rules.push(json!({"rule": rule, "message": message}));
        }
    }
}

/// Makes a list a map: no two of its entries may have the same values for these fields.
pub fn list_map_keys(keys: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), keys.into());
    }
}

/// One of the `versions` of a [`definition`].
pub fn version(name: &str, schema: &Value, storage: bool) -> Value {
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
}

/// A namespaced CustomResourceDefinition.
pub fn definition(group: &str, kind: &str, versions: Vec<Value>) -> Value {
    let singular = kind.to_lowercase();
    let plural = singular.strip_suffix('y').map_or(format!("{singular}s"), |stem| format!("{stem}ies"));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": singular},
            "versions": versions,
        },
    })
}

/// `kubectl get` shows a column with a priority above 0 only with `-o wide`.
pub fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path, "priority": priority})
}

fn make_structural(schema: &mut Schema) {
    remove_null(schema);
    merge_documented_variants(schema);
    schema.remove("title");
    schema.remove("default");
    if let Some(default) = schema.remove(SERVER_DEFAULT) {
        schema.insert("default".into(), default);
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        let paragraphs: Vec<String> = description.split("\n\n").map(|lines| lines.replace('\n', " ")).collect();
        *description = paragraphs.join("\n\n");
    }
    // OpenAPI has no unsigned formats. The minimum of 0 stays.
    if let Some(Value::String(format)) = schema.get_mut("format")
        && let Some(bits) = format.strip_prefix("uint")
    {
        *format = format!("int{bits}");
    }
}

/// An `Option` is a field that may be absent. The API server drops a null before it validates.
fn remove_null(schema: &mut Schema) {
    if let Some(Value::Array(choices)) = schema.get("anyOf")
        && let [Value::Object(inner), null] = choices.as_slice()
        && null["type"] == "null"
    {
        let inner = inner.clone();
        schema.remove("anyOf");
        for (keyword, value) in inner {
            schema.ensure_object().entry(keyword).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null")
    {
        schema.insert("type".into(), only.clone());
    }
    if let Some(Value::Array(names)) = schema.get_mut("enum") {
        names.retain(|name| !name.is_null());
    }
}

/// schemars gives a variant with a doc comment a schema of its own, but a structural schema needs one list of names.
fn merge_documented_variants(schema: &mut Schema) {
    let Some(Value::Array(variants)) = schema.get("oneOf") else { return };
    let mut names = Vec::new();
    for variant in variants {
        match (variant.get("const"), variant.get("enum")) {
            (Some(name), _) => names.push(name.clone()),
            (_, Some(Value::Array(undocumented))) => names.extend_from_slice(undocumented),
            _ => return,
        }
    }
    schema.remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), names.into());
}

impl JsonSchema for Labels {
    fn schema_name() -> Cow<'static, str> {
        "Labels".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": {"type": "string"}})
    }
}

impl JsonSchema for ResourceList {
    fn schema_name() -> Cow<'static, str> {
        "ResourceList".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let quantity = json!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$",
        });
        json_schema!({"type": "object", "additionalProperties": quantity})
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

impl JsonSchema for Selector {
    fn schema_name() -> Cow<'static, str> {
        "LabelSelector".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let requirement = json!({
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": {"type": "string", "minLength": 1, "maxLength": 317},
                "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                "values": {"type": "array", "items": {"type": "string"}},
            },
            "x-kubernetes-validations": [{
                "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "message": "In and NotIn need values, and Exists and DoesNotExist take none",
            }],
        });
        json_schema!({
            "type": "object",
            "x-kubernetes-map-type": "atomic",
            "properties": {
                "matchLabels": generator.subschema_for::<Labels>(),
                "matchExpressions": {"type": "array", "items": requirement, "minItems": 0, "maxItems": 64},
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::Text;

    /// A sentence that
    /// wraps.
    #[derive(Default, Deserialize, JsonSchema)]
    #[serde(default)]
    #[schemars(transform = cel_rule("has(self.name)", "needs a name"))]
    struct Example {
        name: Text,
        #[schemars(transform = server_default(3))]
        count: Option<u32>,
        /// Which way.
        side: Option<Side>,
        since: Option<Time>,
    }

    #[derive(Deserialize, JsonSchema)]
    enum Side {
        Left,
        /// The other one.
        Right,
    }

    #[test]
    fn a_schema_is_inlined_and_has_no_nulls_and_only_the_servers_defaults() {
        let expected = json!({
            "type": "object",
            "description": "A sentence that wraps.",
            "x-kubernetes-validations": [{"rule": "has(self.name)", "message": "needs a name"}],
            "properties": {
                "name": {"type": "string"},
                "count": {"type": "integer", "format": "int32", "minimum": 0, "default": 3},
                "side": {"type": "string", "enum": ["Left", "Right"], "description": "Which way."},
                "since": {"type": "string", "format": "date-time"},
            },
        });
        assert_eq!(structural_schema::<Example>(), expected);
    }
}
