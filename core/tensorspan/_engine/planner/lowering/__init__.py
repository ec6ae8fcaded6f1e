"""The passes that turn one stage of a routine into the nodes that devices must compute."""
