"""Nodes as pods on a Kubernetes cluster, with rights in one namespace and no operator."""
