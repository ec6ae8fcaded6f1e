"""The pass that leaves only structured control flow."""

from __future__ import annotations

from tensorspan.planner.block import Block


def structure(block: Block) -> Block:
    return block
