"""Working out the numbers of a call that follow from its symbolic sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorspan_opencl.compiler.launches import Launch
from tensorspan_opencl.compiler.lowering import KernelGraph
from tensorspan_opencl.compiler.memory_plan import nbytes
from tensorspan_opencl.extents import is_symbolic

_Output = tuple[tuple[int, ...], int]


class Layout:
    """The sizes of a program's launches and buffers, and the `scalars` that its kernels take.

    The layers of a model repeat the same formulas, so each distinct one is evaluated only once.
    """

    def __init__(
        self,
        graph: KernelGraph,
        launches: Sequence[Launch],
        scalars: list[Any],
        scratch_sizes: Sequence[int],
    ) -> None:
        self.is_sized = bool(graph.sizes)
        items, self._item_places = _distinct((x.groups * x.group_size,) for x in launches)
        outputs, self._output_places = _distinct(
            zip(graph.shapes, map(nbytes, graph.outputs), strict=True)
        )
        lengths = [*(size for _, size in outputs), *scratch_sizes]
        self._varies = [is_symbolic(length) for length in lengths]
        formulas = [scalars, items, [shape for shape, _ in outputs], lengths]
        self._evaluate = (
            graph.sizes[0].symbols.function(formulas) if graph.sizes else lambda: formulas
        )

    def at(
        self, sizes: Sequence[int], with_room: Callable[[int], int]
    ) -> tuple[list[int], list[tuple[int]], list[_Output], list[int]]:
        """Return the scalars, the work items of each launch, the outputs and the scratch sizes.

        An output is a shape and a number of bytes. `with_room` is applied to each number of bytes
        that varies.
        """
        scalars, items, shapes, lengths = self._evaluate(*sizes)
        lengths = [with_room(n) if x else n for n, x in zip(lengths, self._varies, strict=True)]
        outputs = [*zip(shapes, lengths, strict=False)]
        return (
            scalars,
            [items[place] for place in self._item_places],
            [outputs[place] for place in self._output_places],
            lengths[len(shapes) :],
        )


def _distinct(items: Iterable[Any]) -> tuple[list[Any], list[int]]:
    """Return the distinct `items`, and for each item its place among them."""
    found: dict[Any, int] = {}
    places = [found.setdefault(item, len(found)) for item in items]
    return list(found), places
