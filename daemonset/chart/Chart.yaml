apiVersion: v2
name: podhold
description: Holds the deletion of pods until their logs and results are read, and flags pods stuck in Pending
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
