apiVersion: v2
name: runtier
description: Runs untrusted agent code at the isolation that its role deserves
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
