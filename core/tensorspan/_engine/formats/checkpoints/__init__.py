"""Checkpoints: our own, which are safetensors files, and TensorFlow's, which are only read."""
