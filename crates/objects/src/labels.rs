//! Maps from string to string: labels, annotations and node selectors.

use std::fmt;
use std::sync::LazyLock;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Interner, Shared, Text};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const BETA_ZONE_LABEL: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION_LABEL: &str = "failure-domain.beta.kubernetes.io/region";

/// `kubectl apply` keeps a copy of the whole object here, which would double what we hold.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

type Pairs = Box<[(Text, Text)]>;

/// An immutable map, sorted by key, that is cheap to clone, hash and compare.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Labels(Shared<Pairs>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        // Most keys differ in length, so a scan beats a binary search at the sizes that occur.
        self.0.iter().find(|(candidate, _)| candidate == key).map(|(_, value)| value)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Whether every pair of `wanted` is here too.
    pub fn includes(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Text)> + Clone {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, key: impl Into<Text>, value: impl Into<Text>) {
        self.extend([(key.into(), value.into())]);
    }

    pub fn remove(&mut self, key: &str) {
        *self = self.0.iter().filter(|(candidate, _)| candidate != key).cloned().collect();
    }

    pub(crate) fn share(&mut self, interner: &mut Interner<Pairs>) {
        if !self.is_empty() {
            interner.share(&mut self.0);
        }
    }

    fn from_pairs(mut pairs: Vec<(Text, Text)>) -> Self {
        if pairs.is_empty() {
            return Self::default();
        }
        if !pairs.is_sorted_by(|a, b| a.0 < b.0) {
            // Reversed first, so that the last value given for a key survives.
            pairs.reverse();
            pairs.sort_by(|a, b| a.0.cmp(&b.0));
            pairs.dedup_by(|a, b| a.0 == b.0);
        }
        Self(Shared::new(pairs.into()))
    }
}

impl Default for Labels {
    fn default() -> Self {
        static EMPTY: LazyLock<Labels> = LazyLock::new(|| Labels(Shared::default()));
        EMPTY.clone()
    }
}

impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::from_pairs(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl Extend<(Text, Text)> for Labels {
    fn extend<I: IntoIterator<Item = (Text, Text)>>(&mut self, pairs: I) {
        *self = self.0.iter().cloned().chain(pairs).collect();
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// As `kubectl` takes them: `a=1,b=2`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (key, value)) in self.iter().enumerate() {
            write!(f, "{}{key}={value}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PairsVisitor;

        impl<'de> Visitor<'de> for PairsVisitor {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                let mut pairs = Vec::new();
                while let Some(key) = map.next_key::<Text>()? {
                    if key == LAST_APPLIED {
                        map.next_value::<serde::de::IgnoredAny>()?;
                    } else {
                        pairs.push((key, map.next_value::<Option<Text>>()?.unwrap_or_default()));
                    }
                }
                Ok(Labels::from_pairs(pairs))
            }
        }

        deserializer.deserialize_map(PairsVisitor)
    }
}

/// Whether the API server takes `value` as the value of a label.
pub fn is_label_value(value: &str) -> bool {
    let bytes = value.as_bytes();
    bytes.len() <= 63
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
        && bytes.first().into_iter().chain(bytes.last()).all(u8::is_ascii_alphanumeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_sorted_and_the_last_value_wins() {
        let mut labels: Labels = serde_json::from_str(r#"{"b": "1", "a": null, "b": "2"}"#).unwrap();
        assert_eq!(labels.to_string(), "a=,b=2");
        labels.insert("a", "3");
        labels.remove("b");
        assert_eq!(labels, Labels::from_iter([("a", "3")]));
    }
}
