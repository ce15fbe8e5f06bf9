apiVersion: v2
name: saihai
description: A Kubernetes scheduler that decides as kube-scheduler does, faster, and can say why
version: 0.1.0
appVersion: 0.1.0
