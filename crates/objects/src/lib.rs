//! The fields of Kubernetes objects that scheduling reads.
