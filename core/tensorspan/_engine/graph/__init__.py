"""Graphs, and the pieces that they are built from."""
