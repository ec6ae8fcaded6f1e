"""TensorFlow's GraphDef: graphs from it, and graphs to it."""
