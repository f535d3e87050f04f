"""Running a test inside Kubernetes: the manifests, the launcher, and what runs in the pods."""
