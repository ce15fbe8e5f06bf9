//! OpenAPI schemas, generated from the Rust types that they describe.
//!
//! One declaration gives a struct, its part of the CustomResourceDefinition, and the defaults and checks that a
//! manifest gets when there is no API server to apply them.

use std::collections::BTreeMap;

use regex::Regex;
use saihai_cel::Program;
use saihai_objects::Selector;
use serde_json::{Map, Value, json};
use smol_str::SmolStr;

/// A type that appears in a custom resource.
pub trait Described {
    fn schema() -> Schema;
}

/// The part of OpenAPI v3 that our definitions use.
#[derive(Default)]
pub struct Schema {
    /// The keywords that hold no schemas and need no compiling, as they are published.
    keywords: Map<String, Value>,
    fields: BTreeMap<String, Schema>,
    items: Option<Box<Schema>>,
    required: bool,
    pattern: Option<Regex>,
    rules: Vec<Rule>,
}

/// A CEL rule over `self`, for what keywords cannot say.
struct Rule {
    source: &'static str,
    message: &'static str,
    compiled: Program,
}

impl Schema {
    pub fn of(kind: &str) -> Self {
        Self::default().with("type", kind)
    }

    pub fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.keywords.insert(keyword.to_owned(), value.into());
        self
    }

    pub fn field(mut self, name: &str, schema: Schema) -> Self {
        self.fields.insert(camel_case(name), schema);
        self
    }

    /// Takes the description from the lines of a doc comment.
    pub fn describe(self, lines: &[&str]) -> Self {
        if lines.is_empty() { self } else { self.with("description", lines.concat().trim()) }
    }

    pub fn required(mut self) -> Self {
        self.required = true;
        self
    }

    pub fn defaults_to(self, value: impl Into<Value>) -> Self {
        self.with("default", value)
    }

    /// Bounds a number, or the length of a string or a list.
    pub fn range(self, least: u32, most: u32) -> Self {
        let (lower, upper) = self.bound_keywords();
        self.with(lower, least).with(upper, most)
    }

    fn bound_keywords(&self) -> (&'static str, &'static str) {
        match self.keywords.get("type").and_then(Value::as_str) {
            Some("string") => ("minLength", "maxLength"),
            Some("array") => ("minItems", "maxItems"),
            _ => ("minimum", "maximum"),
        }
    }

    /// Makes a list a map with these keys.
    pub fn keyed_by(self, keys: &[&str]) -> Self {
        self.with("x-kubernetes-list-type", "map").with("x-kubernetes-list-map-keys", keys)
    }

    pub fn pattern(mut self, pattern: &'static str) -> Self {
        self.pattern = Some(Regex::new(pattern).expect("the schema's own patterns are valid"));
        self
    }

    pub fn rule(mut self, source: &'static str, message: &'static str) -> Self {
        let compiled = Program::compile(source, &["self"]).expect("the schema's own rules compile");
        self.rules.push(Rule { source, message, compiled });
        self
    }

    /// The schema as a CustomResourceDefinition holds it.
    pub fn to_json(&self) -> Value {
        let mut json = self.keywords.clone();
        let mut put = |keyword: &str, value: Value| json.insert(keyword.to_owned(), value);
        if !self.fields.is_empty() {
            put("properties", self.fields.iter().map(|(name, field)| (name.clone(), field.to_json())).collect());
        }
        let required: Vec<_> = self.fields.iter().filter(|(_, field)| field.required).map(|(name, _)| name).collect();
        if !required.is_empty() {
            put("required", json!(required));
        }
        if let Some(items) = &self.items {
            put("items", items.to_json());
        }
        if let Some(pattern) = &self.pattern {
            put("pattern", pattern.as_str().into());
        }
        if !self.rules.is_empty() {
            let rules = self.rules.iter().map(|rule| json!({"rule": rule.source, "message": rule.message}));
            put("x-kubernetes-validations", rules.collect());
        }
        Value::Object(json)
    }

    /// Does what the API server does under strict validation: fills in defaults, and lists every problem.
    pub fn admit(&self, value: &mut Value, path: &str, problems: &mut Vec<String>) {
        let before = problems.len();
        if let Err(problem) = self.check_keywords(value) {
            return problems.push(format!("{path}: {problem}"));
        }
        match (&mut *value, &self.items) {
            (Value::Object(object), _) if !self.fields.is_empty() => self.admit_fields(object, path, problems),
            (Value::Array(list), Some(items)) => {
                for (index, item) in list.iter_mut().enumerate() {
                    items.admit(item, &format!("{path}[{index}]"), problems);
                }
            }
            _ => {}
        }
        if problems.len() == before {
            let broken = self.rules.iter().filter(|rule| rule.compiled.test(&[(&*value).into()]) != Ok(true));
            problems.extend(broken.map(|rule| format!("{path}: {}", rule.message)));
        }
    }

    fn admit_fields(&self, object: &mut Map<String, Value>, path: &str, problems: &mut Vec<String>) {
        object.retain(|_, value| !value.is_null());
        let unknown = object.keys().filter(|name| !self.fields.contains_key(*name));
        problems.extend(unknown.map(|name| format!("{path}.{name}: unknown field")));
        for (name, field) in &self.fields {
            if let Some(default) = field.keywords.get("default") {
                object.entry(name).or_insert_with(|| default.clone());
            }
            match object.get_mut(name) {
                Some(value) => field.admit(value, &format!("{path}.{name}"), problems),
                None if field.required => problems.push(format!("{path}.{name}: required")),
                None => {}
            }
        }
    }

    fn check_keywords(&self, value: &Value) -> Result<(), String> {
        let (kind, size, what) = match value {
            Value::String(text) => ("string", Some(text.chars().count() as i64), "length "),
            Value::Array(list) => ("array", Some(list.len() as i64), "length "),
            Value::Number(number) if number.is_i64() => ("integer", number.as_i64(), ""),
            Value::Number(_) => ("number", None, ""),
            Value::Object(_) => ("object", None, ""),
            Value::Bool(_) => ("boolean", None, ""),
            Value::Null => ("null", None, ""),
        };
        if let Some(wanted) = self.keywords.get("type").and_then(Value::as_str).filter(|wanted| *wanted != kind) {
            return Err(format!("must be of type {wanted}, not {kind}"));
        }
        let (lower, upper) = self.bound_keywords();
        let bound = |keyword| self.keywords.get(keyword).and_then(Value::as_i64);
        if let (Some(size), Some(least), Some(most)) = (size, bound(lower), bound(upper))
            && !(least..=most).contains(&size)
        {
            return Err(format!("{what}must be from {least} to {most}, not {size}"));
        }
        if let Some(choices @ Value::Array(list)) = self.keywords.get("enum")
            && !list.contains(value)
        {
            return Err(format!("must be one of {choices}, not {value}"));
        }
        if let (Some(pattern), Some(text)) = (&self.pattern, value.as_str())
            && !pattern.is_match(text)
        {
            return Err(format!("{value} must match {pattern}"));
        }
        if let (Some(Value::Array(keys)), Some(list)) =
            (self.keywords.get("x-kubernetes-list-map-keys"), value.as_array())
        {
            let key_of = |item: &Value| keys.iter().map(|key| item.get(key.as_str()?).cloned()).collect::<Vec<_>>();
            let seen: Vec<_> = list.iter().map(key_of).collect();
            if let Some(index) = (1..seen.len()).find(|&index| seen[..index].contains(&seen[index])) {
                return Err(format!("entry {index} repeats the {} of an earlier one", json!(keys)));
            }
        }
        Ok(())
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.trim_start_matches("r#").split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}

/// Declares structs with their schemas. Doc comments become descriptions, and each entry of `#[schema(…)]` is a
/// method of [`Schema`].
macro_rules! objects {
    ($(
        $(#[doc = $doc:literal])*
        $(#[derive($($derive:path),*)])?
        $(#[schema($($refine:ident $arguments:tt),* $(,)?)])?
        pub struct $name:ident {$(
            $(#[doc = $field_doc:literal])*
            $(#[schema($($field_refine:ident $field_arguments:tt),* $(,)?)])?
            $(#[serde $serde:tt])?
            pub $field:ident: $type:ty,
        )*}
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default, serde::Deserialize $($(, $derive)*)?)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            $(#[doc = $field_doc])*
            $(#[serde $serde])?
            pub $field: $type,
        )*}

        impl $crate::api::schema::Described for $name {
            fn schema() -> $crate::api::schema::Schema {
                $crate::api::schema::Schema::of("object")
                    .describe(&[$($doc),*])
                    $($(.$refine $arguments)*)?
                    $(.field(
                        stringify!($field),
                        <$type as $crate::api::schema::Described>::schema()
                            .describe(&[$($field_doc),*])
                            $($(.$field_refine $field_arguments)*)?,
                    ))*
            }
        }
    )*};
}

/// Declares enums of plain names with their schemas. The first name is the default.
macro_rules! choices {
    ($(pub enum $name:ident { $first:ident, $($other:ident,)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
        pub enum $name {
            #[default]
            $first,
            $($other,)*
        }

        impl $crate::api::schema::Described for $name {
            fn schema() -> $crate::api::schema::Schema {
                $crate::api::schema::Schema::of("string").with("enum", vec![stringify!($first), $(stringify!($other)),*])
            }
        }
    )*};
}

pub(crate) use {choices, objects};

macro_rules! describe {
    ($($type:ty => $schema:expr,)*) => {$(
        impl Described for $type {
            fn schema() -> Schema {
                $schema
            }
        }
    )*};
}

describe! {
    String => Schema::of("string"),
    SmolStr => Schema::of("string"),
    bool => Schema::of("boolean"),
    u32 => Schema::of("integer").with("format", "int32"),
    i64 => Schema::of("integer").with("format", "int64"),
    super::Time => Schema::of("string").with("format", "date-time"),
    Value => Schema::of("object").with("x-kubernetes-preserve-unknown-fields", true),
    Selector => label_selector(),
}

impl<T: Described> Described for Option<T> {
    fn schema() -> Schema {
        T::schema()
    }
}

impl<T: Described> Described for Vec<T> {
    fn schema() -> Schema {
        Schema { items: Some(Box::new(T::schema())), ..Schema::of("array") }
    }
}

fn label_selector() -> Schema {
    let requirement = Schema::of("object")
        .field("key", String::schema().range(1, 317).required())
        .field("operator", String::schema().with("enum", vec!["In", "NotIn", "Exists", "DoesNotExist"]).required())
        .field("values", Vec::<String>::schema())
        .rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values, and Exists and DoesNotExist take none",
        );
    let requirements = Schema { items: Some(Box::new(requirement)), ..Schema::of("array") };
    Schema::of("object")
        .with("x-kubernetes-map-type", "atomic")
        .field("match_labels", Schema::of("object").with("additionalProperties", json!({"type": "string"})))
        .field("match_expressions", requirements.range(0, 64))
}
