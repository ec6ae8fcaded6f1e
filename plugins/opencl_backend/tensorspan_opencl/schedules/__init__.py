"""How each kind of kernel spreads its work over a GPU or a CPU."""
