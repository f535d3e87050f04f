"""What the benchmarks give to Locust and to k6."""
