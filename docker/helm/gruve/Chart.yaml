apiVersion: v2
name: gruve
description: A gRPC server for recurrent networks, whose replicas share their live streams
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
