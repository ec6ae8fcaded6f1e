"""Comparing devices on one graph, and finding the op that differs."""
