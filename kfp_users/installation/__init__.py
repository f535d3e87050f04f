"""Reads the installation from Kubernetes: its components, their settings and their health."""
