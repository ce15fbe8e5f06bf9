//! CEL with the Kubernetes libraries and a bound on the work.
