//! Versions of Kubernetes.

use std::fmt;

/// A version without its patch, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MinorVersion {
    pub major: u32,
    pub minor: u32,
}

impl MinorVersion {
    /// Reads `1.34`, `v1.34.3`, or a provider's `v1.34.1-eks-113cf36`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim_start_matches('v').split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next()?? })
    }
}

impl fmt::Display for MinorVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_versions_that_providers_report_are_read() {
        for text in ["1.35", "1.35+", "v1.35.1-eks-113cf36", "v1.35.2-gke.1200", "v1.35.0+k3s1", "v1.35.0-rc.1"] {
            assert_eq!(MinorVersion::parse(text), Some(MinorVersion { major: 1, minor: 35 }), "{text}");
        }
        assert_eq!(["", "fake", "v1", "kwok-v0.6.0"].map(MinorVersion::parse), [None; 4]);
    }
}
