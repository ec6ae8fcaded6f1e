"""Comparing devices, for their results and for their speed."""
