//! A Kubernetes scheduler that decides as kube-scheduler does, and can say why.
