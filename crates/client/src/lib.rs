//! A lean client for the Kubernetes API: requests, watches and flow control.
