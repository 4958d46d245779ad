"""Speed, learning and survival benchmarks. Run each as `python -m benchmarks.NAME`."""
