//! Custom resources that plugins define. A plugin writes the type of the spec, and the rest follows from that.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::decode::from_value;
use crate::schema::structural_schema;
use crate::{Condition, DecodeError, Kind, Meta, Object, Resource, Text};

/// The type of the condition that says whether an object's spec has a [`CustomSpec::problem`].
pub const VALID: &str = "Valid";

/// The spec of a custom resource. Its doc comments become the descriptions in the CustomResourceDefinition.
pub trait CustomSpec:
    Clone + Debug + Default + PartialEq + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    /// As in a manifest's `kind`.
    const NAME: &'static str;
    /// In lower case, as in a URL.
    const PLURAL: &'static str;
    const API_VERSION: &'static str = "saihai.dev/v1alpha1";
    const IS_NAMESPACED: bool = true;
    /// API versions of other projects that have this kind in the same shape. Questions read those objects too.
    const ALSO_READ_FROM: &'static [&'static str] = &[];
    /// Ends the warning "listing … is forbidden, so …".
    const EFFECT_OF_MISSING: &'static str = "the plugin that reads them finds none";

    /// What is wrong with it that the schema can't tell, if anything.
    fn problem(&self) -> Option<String> {
        None
    }
}

/// An object whose spec is an `S`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Custom<S: Default> {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: S,
    pub status: CustomStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CustomStatus {
    pub conditions: Vec<Condition>,
    /// Of a group of pods.
    pub phase: Text,
    pub running: u32,
    pub succeeded: u32,
    /// Of a queue.
    pub state: Text,
}

impl<S: CustomSpec> Resource for Custom<S> {
    const KIND: Kind = Kind::Custom(&CustomKind {
        name: S::NAME,
        plural: S::PLURAL,
        api_version: S::API_VERSION,
        is_namespaced: S::IS_NAMESPACED,
        also_read_from: S::ALSO_READ_FROM,
        effect_of_missing: S::EFFECT_OF_MISSING,
        decode: |value| from_value::<Self>(value).map(Object::from),
        spec_schema: structural_schema::<S>,
    });

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn from_object(object: &Object) -> Option<&Arc<Self>> {
        let Object::Custom(CustomObject(object)) = object else { return None };
        (&**object as &dyn Any).downcast_ref()
    }
}

impl<S: CustomSpec> From<Custom<S>> for Object {
    fn from(object: Custom<S>) -> Self {
        Self::Custom(CustomObject(Box::new(Arc::new(object))))
    }
}

/// What [`CustomSpec`] says of a kind, for code that does not know the type.
#[derive(Debug)]
pub struct CustomKind {
    pub name: &'static str,
    pub plural: &'static str,
    pub api_version: &'static str,
    pub is_namespaced: bool,
    pub also_read_from: &'static [&'static str],
    pub effect_of_missing: &'static str,
    pub(crate) decode: fn(&Value) -> Result<Object, DecodeError>,
    pub spec_schema: fn() -> Value,
}

impl CustomKind {
    /// Its CustomResourceDefinition.
    pub fn definition(&self) -> Value {
        let (group, version) = self.api_version.split_once('/').unwrap_or_default();
        let mut spec = (self.spec_schema)();
        let description = spec.as_object_mut().and_then(|spec| spec.remove("description"));
        let schema = json!({
            "description": description.unwrap_or(self.name.into()),
            "type": "object",
            "required": ["spec"],
            "properties": {"spec": spec, "status": status_schema()},
        });
        let validity = |field: &str| format!(".status.conditions[?(@.type==\"{VALID}\")].{field}");
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{group}", self.plural)},
            "spec": {
                "group": group,
                "scope": if self.is_namespaced { "Namespaced" } else { "Cluster" },
                "names": {
                    "kind": self.name,
                    "listKind": format!("{}List", self.name),
                    "plural": self.plural,
                    "singular": self.name.to_lowercase(),
                },
                "versions": [{
                    "name": version,
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [
                        {"name": "Valid", "type": "string", "jsonPath": validity("status")},
                        {"name": "Problem", "type": "string", "jsonPath": validity("message")},
                        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                    ],
                    "schema": {"openAPIV3Schema": schema},
                }],
            },
        })
    }

    fn identity(&self) -> (&'static str, &'static str) {
        (self.name, self.api_version)
    }
}

fn status_schema() -> Value {
    let condition = json!({
        "type": "object",
        "properties": {
            "type": {"type": "string"},
            "status": {"type": "string"},
            "reason": {"type": "string"},
            "message": {"type": "string"},
            "observedGeneration": {"type": "integer", "format": "int64"},
            "lastTransitionTime": {"type": "string", "format": "date-time"},
        },
    });
    json!({"type": "object", "properties": {"conditions": {"type": "array", "items": condition}}})
}

impl PartialEq for CustomKind {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for CustomKind {}

impl PartialOrd for CustomKind {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for CustomKind {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for CustomKind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A [`Custom`] of any spec. [`Object::get`] gives the type back.
#[derive(Debug)]
pub struct CustomObject(pub(crate) Box<dyn AnyCustom>);

impl CustomObject {
    /// As [`CustomSpec::problem`].
    pub fn problem(&self) -> Option<String> {
        self.0.problem()
    }
}

pub(crate) trait AnyCustom: Any + Debug + Send + Sync {
    fn problem(&self) -> Option<String>;
    fn kind(&self) -> Kind;
    fn meta(&self) -> &Meta;
    fn meta_mut(&mut self) -> &mut Meta;
    fn share(&self) -> CustomObject;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<S: CustomSpec> AnyCustom for Arc<Custom<S>> {
    fn problem(&self) -> Option<String> {
        self.spec.problem()
    }

    fn kind(&self) -> Kind {
        Custom::<S>::KIND
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut Arc::make_mut(self).meta
    }

    fn share(&self) -> CustomObject {
        CustomObject(Box::new(self.clone()))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Clone for CustomObject {
    fn clone(&self) -> Self {
        self.0.share()
    }
}

impl PartialEq for CustomObject {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Decoder, Pod};

    /// A limit.
    #[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
    struct LimitSpec {
        most: u8,
    }

    impl CustomSpec for LimitSpec {
        const NAME: &str = "Limit";
        const PLURAL: &str = "limits";
    }

    type Limit = Custom<LimitSpec>;

    fn decode(json: &str) -> Result<Object, DecodeError> {
        Decoder::default().decode(Limit::KIND, json.as_bytes())
    }

    #[test]
    fn an_object_keeps_its_type_and_is_compared_by_value() {
        let object = decode(r#"{"metadata": {"name": "a"}, "spec": {"most": 3}, "status": null}"#).unwrap();
        assert_eq!((object.kind(), object.meta().name.as_str()), (Limit::KIND, "a"));
        assert_eq!(object.get::<Limit>().map(|limit| limit.spec.most), Some(3));
        assert_eq!(object.get::<Pod>(), None);

        let mut copy = object.clone();
        assert_eq!(copy, object);
        copy.meta_mut().name = "b".into();
        assert_ne!(copy, object);
    }

    #[test]
    fn an_error_names_the_field() {
        assert_eq!(decode(r#"{"spec": {"most": "many"}}"#).unwrap_err().field, "spec.most");
    }

    #[test]
    fn a_kind_has_its_own_path() {
        assert_eq!(Limit::KIND.path("shop"), "/apis/saihai.dev/v1alpha1/namespaces/shop/limits");
    }
}
