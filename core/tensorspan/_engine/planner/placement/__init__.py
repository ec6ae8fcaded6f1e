"""The passes that choose a device for each step, and group the nodes into programs."""
