"""Running a test inside Kubernetes: the manifests, the commands, and what runs in the pods."""
