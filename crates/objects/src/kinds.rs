//! The table of kinds that scheduling reads.

use std::fmt;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{CustomKind, CustomObject, Meta};

/// One of the types in [`Object`].
pub trait Resource: Sized + 'static {
    const KIND: Kind;

    fn meta(&self) -> &Meta;
    fn from_object(object: &Object) -> Option<&Arc<Self>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    Cluster,
    Namespaced,
}

macro_rules! kinds {
    ($($type:ident: $name:literal, $api_version:literal, $plural:literal, $scope:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($type,)*
            /// One that a plugin defines.
            Custom(&'static CustomKind),
        }

        impl Kind {
            pub const BUILT_IN: &[Kind] = &[$(Kind::$type,)*];

            /// Its place in [`Self::BUILT_IN`]. All custom kinds have the number after the last.
            pub const fn number(self) -> u32 {
                enum Number { $($type,)* Custom }
                match self { $(Self::$type => Number::$type as u32,)* Self::Custom(_) => Number::Custom as u32 }
            }

            /// As in a manifest's `kind`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$type => $name,)* Self::Custom(kind) => kind.name }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$type => $api_version,)* Self::Custom(kind) => kind.api_version }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$type => $plural,)* Self::Custom(kind) => kind.plural }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$type => Scope::$scope == Scope::Namespaced,)* Self::Custom(kind) => kind.is_namespaced }
            }
        }

        /// An object of any kind that scheduling reads. Cloning it is cheap.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object {
            $($type(Arc<crate::$type>),)*
            Custom(CustomObject),
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$type(_) => Kind::$type,)* Self::Custom(object) => object.0.kind() }
            }

            pub fn meta(&self) -> &Meta {
                match self { $(Self::$type(object) => &object.meta,)* Self::Custom(object) => object.0.meta() }
            }

            /// Copies the object first if it has other holders.
            pub fn meta_mut(&mut self) -> &mut Meta {
                match self {
                    $(Self::$type(object) => &mut Arc::make_mut(object).meta,)*
                    Self::Custom(object) => object.0.meta_mut(),
                }
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(kind: Kind, source: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$type => crate::$type::deserialize(source).map(Self::from),)*
                    Kind::Custom(kind) => (kind.decode)(&Value::deserialize(source)?).map_err(D::Error::custom),
                }
            }
        }

        $(
            impl Resource for crate::$type {
                const KIND: Kind = Kind::$type;

                fn meta(&self) -> &Meta {
                    &self.meta
                }

                fn from_object(object: &Object) -> Option<&Arc<Self>> {
                    if let Object::$type(object) = object { Some(object) } else { None }
                }
            }

            impl From<crate::$type> for Object {
                fn from(object: crate::$type) -> Self {
                    Self::$type(Arc::new(object))
                }
            }

            impl From<Arc<crate::$type>> for Object {
                fn from(object: Arc<crate::$type>) -> Self {
                    Self::$type(object)
                }
            }
        )*
    };
}

kinds! {
    Namespace: "Namespace", "v1", "namespaces", Cluster;
    Node: "Node", "v1", "nodes", Cluster;
    Pod: "Pod", "v1", "pods", Namespaced;
    Service: "Service", "v1", "services", Namespaced;
    ReplicationController: "ReplicationController", "v1", "replicationcontrollers", Namespaced;
    ReplicaSet: "ReplicaSet", "apps/v1", "replicasets", Namespaced;
    StatefulSet: "StatefulSet", "apps/v1", "statefulsets", Namespaced;
    PodDisruptionBudget: "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", Namespaced;
    PersistentVolume: "PersistentVolume", "v1", "persistentvolumes", Cluster;
    PersistentVolumeClaim: "PersistentVolumeClaim", "v1", "persistentvolumeclaims", Namespaced;
    StorageClass: "StorageClass", "storage.k8s.io/v1", "storageclasses", Cluster;
    CsiNode: "CSINode", "storage.k8s.io/v1", "csinodes", Cluster;
    CsiDriver: "CSIDriver", "storage.k8s.io/v1", "csidrivers", Cluster;
    CsiStorageCapacity: "CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", Namespaced;
    VolumeAttachment: "VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", Cluster;
    DeviceClass: "DeviceClass", "resource.k8s.io/v1", "deviceclasses", Cluster;
    ResourceSlice: "ResourceSlice", "resource.k8s.io/v1", "resourceslices", Cluster;
    ResourceClaim: "ResourceClaim", "resource.k8s.io/v1", "resourceclaims", Namespaced;
    DeviceTaintRule: "DeviceTaintRule", "resource.k8s.io/v1", "devicetaintrules", Cluster;
    PodGroup: "PodGroup", "scheduling.k8s.io/v1beta1", "podgroups", Namespaced;
}

impl Kind {
    /// Knows only the built-in kinds.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::BUILT_IN.iter().copied().find(|kind| kind.name() == name)
    }

    /// The versions in which older releases serve it with the same fields, newest first.
    pub fn earlier_api_versions(self) -> &'static [&'static str] {
        match self {
            Self::DeviceTaintRule => &["resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"],
            Self::PodGroup => &["scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"],
            _ => &[],
        }
    }

    /// Whether another project defines it, so that a cluster may well lack it.
    pub fn is_foreign(self) -> bool {
        matches!(self, Self::Custom(_)) && self.group() != "saihai.dev"
    }

    /// The API group, empty for the core one.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// The URL path of the collection in `namespace`, or with an empty one in the whole cluster.
    pub fn path(self, namespace: &str) -> String {
        self.path_in(self.api_version(), namespace)
    }

    /// The same, in another version of its group.
    pub fn path_in(self, api_version: &str, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        match namespace {
            "" => format!("/{root}/{api_version}/{}", self.plural()),
            _ => format!("/{root}/{api_version}/namespaces/{namespace}/{}", self.plural()),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Object {
    /// The object, if it is a `T`.
    pub fn get<T: Resource>(&self) -> Option<&Arc<T>> {
        T::from_object(self)
    }
}
