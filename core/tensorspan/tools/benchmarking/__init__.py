"""Timing models and workloads on devices and peers, and reporting the results."""
