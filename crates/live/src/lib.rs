//! The scheduler of a real cluster: watches in, bindings out.
