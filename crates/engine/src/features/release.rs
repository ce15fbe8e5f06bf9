//! The minor releases of Kubernetes whose rules are implemented.

use std::fmt;
use std::str::FromStr;

use saihai_objects::MinorVersion;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V1_32 = 32,
    V1_33,
    /// For input that does not tell its version.
    #[default]
    V1_34,
    V1_35,
    V1_36,
    V1_37,
}

impl Release {
    pub const ALL: [Self; 6] = [Self::V1_32, Self::V1_33, Self::V1_34, Self::V1_35, Self::V1_36, Self::V1_37];
    pub const OLDEST: Self = Self::ALL[0];
    pub const NEWEST: Self = Self::ALL[Self::ALL.len() - 1];

    pub fn version(self) -> MinorVersion {
        MinorVersion { major: 1, minor: self as u32 }
    }

    pub fn nearest_to(version: MinorVersion) -> Self {
        Self::ALL.into_iter().find(|release| release.version() >= version).unwrap_or(Self::NEWEST)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("only the rules of {} to {} are implemented", Release::OLDEST, Release::NEWEST)]
pub struct UnknownRelease;

impl FromStr for Release {
    type Err = UnknownRelease;

    /// Reads `1.34`, `v1.34.3`, or `kube=1.34` as kube-scheduler's flag has it.
    fn from_str(text: &str) -> Result<Self, UnknownRelease> {
        let version = MinorVersion::parse(text.trim_start_matches("kube="));
        Self::ALL.into_iter().find(|release| Some(release.version()) == version).ok_or(UnknownRelease)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version().fmt(f)
    }
}

impl Serialize for Release {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_read_in_every_spelling() {
        for text in ["1.34", "v1.34", "1.34.3", "kube=1.34"] {
            assert_eq!(text.parse(), Ok(Release::V1_34), "{text}");
        }
        for text in ["", "1.3", "1.340", "1.31", "1.38", "2.34"] {
            assert_eq!(text.parse::<Release>(), Err(UnknownRelease), "{text}");
        }
    }

    #[test]
    fn a_version_out_of_range_gets_the_nearest_release() {
        let nearest = |text| Release::nearest_to(MinorVersion::parse(text).unwrap()).to_string();
        assert_eq!(["1.9", "1.35", "1.40", "2.0"].map(nearest), ["1.32", "1.35", "1.37", "1.37"]);
    }
}
