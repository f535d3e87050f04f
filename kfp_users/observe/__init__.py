"""What the master watches beside the load: pods, the API server and Prometheus."""
