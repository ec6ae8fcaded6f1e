"""The text of a kernel, first with holes for its numbers and then complete."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorspan_opencl.codegen.c_types import PRELUDE, literal
from tensorspan_opencl.codegen.writer import Number

KERNEL_PREFIX = "k"


@dataclass(frozen=True)
class Source:
    """One kernel, named for its text, and the functions that it calls."""

    name: str
    text: str
    helpers: tuple[str, ...]


def program_text(sources: Sequence[Source]) -> str:
    """Return the source of one OpenCL program that holds all of `sources`."""
    helpers = dict.fromkeys(helper for source in sources for helper in source.helpers)
    return "\n\n".join([PRELUDE, *helpers, *(source.text for source in sources)]) + "\n"


@dataclass(frozen=True)
class Template:
    """A kernel's text, in the pieces between its numbers."""

    pieces: tuple[str, ...]
    parameters: tuple[str, ...]
    helpers: tuple[str, ...]
    group_size: int

    def without_offsets(self, numbers: Sequence[Number]) -> tuple[Number, ...]:
        """Those of `numbers` that are not merely added to something. They matter most for speed."""
        around = zip(self.pieces, numbers, self.pieces[1:], strict=False)
        return tuple(x for a, x, b in around if not (a.endswith("+ ") and b[:1] in ");"))

    def for_all(self, uses: Sequence[Sequence[Number]]) -> tuple[Template, list[int], list[int]]:
        """A template for all these uses, which numbers stay in its holes, and which are passed."""
        pieces, parameters, kept = [self.pieces[0]], list(self.parameters), []
        passed: dict[tuple[Number, ...], int] = {}
        for i, numbers in enumerate(zip(*uses, strict=True)):
            if len(set(numbers)) == 1:
                kept.append(i)
                pieces.append(self.pieces[i + 1])
                continue
            if passed.setdefault(numbers, i) == i:
                parameters.append(f"{numbers[0].type} r{i}")
            pieces[-1] += f"r{passed[numbers]}{self.pieces[i + 1]}"
        general = replace(self, pieces=tuple(pieces), parameters=tuple(parameters))
        return general, kept, list(passed.values())

    def fill(self, numbers: Sequence[Number]) -> Source:
        """Return the kernel that has `numbers` in the template's holes."""
        fillers = [literal(*x) for x in numbers]
        code = "".join(a + b for a, b in zip(self.pieces, [*fillers, ""], strict=True))
        parameters = ",\n    ".join(self.parameters)
        opening = f"__kernel __attribute__((reqd_work_group_size({self.group_size}, 1, 1)))"
        rest = f"(\n    {parameters}) {{\n{code}\n}}"
        digest = hashlib.sha256("".join([PRELUDE, *self.helpers, opening, rest]).encode())
        name = f"{KERNEL_PREFIX}{digest.hexdigest()[:24]}"
        return Source(name, f"{opening}\nvoid {name}{rest}", self.helpers)
