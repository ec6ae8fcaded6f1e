"""Benchmarks, beside other frameworks. See docs/performance.md."""
