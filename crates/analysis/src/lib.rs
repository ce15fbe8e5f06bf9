//! Offline questions about a cluster, answered as report values.
