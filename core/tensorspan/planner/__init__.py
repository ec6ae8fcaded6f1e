"""The planner, which turns a graph into programs for devices.

It works in two rounds of passes. Each pass takes frozen data and returns new data. The first round
runs once for each set of fetches and feeds, and gives a `Routine`:

1. `prune` copies the operations that the run needs into a `Block` of steps.
2. `structure` inlines calls, and turns Switch/Merge control flow into steps with bodies.
3. `observe` adds a step for each operation that the user watches, if there are any.
4. `count_on_host` moves the arithmetic of loop counters to the host.
5. `make_pure` turns reads and writes of variables into inputs and outputs.

The second round runs once for each stage of the routine and each set of input shapes:

1. `specialise` lowers the steps to program ops, for exact shapes.
2. `device_work` keeps the nodes that the stage's results need.
3. `Placer` chooses a device for each step.
4. `partition` groups each device's nodes into programs.

No pass recurses along a graph's edges, so a long chain cannot overflow the stack. A pass recurses
only into the bodies of control flow.
"""
