"""The ops that make, measure, rearrange and index arrays."""

from tensorspan.ops.array import (  # noqa: F401
    blocks,
    combining_scatters,
    creation,
    distinct_slices,
    edges,
    gathering,
    indexing,
    joining,
    measures,
    open_range,
    padding,
    positions,
    reordering,
    reranking,
    reshaping,
    scattering,
    selecting,
    sequences,
    slicing,
)
from tensorspan.ops.array.blocks import *
from tensorspan.ops.array.creation import *
from tensorspan.ops.array.gathering import *
from tensorspan.ops.array.joining import *
from tensorspan.ops.array.measures import *
from tensorspan.ops.array.padding import *
from tensorspan.ops.array.reordering import *
from tensorspan.ops.array.reshaping import *
from tensorspan.ops.array.scattering import *
from tensorspan.ops.array.selecting import *
from tensorspan.ops.array.sequences import *
from tensorspan.ops.array.slicing import *

__all__: list[str] = []
__all__ += blocks.__all__
__all__ += creation.__all__
__all__ += gathering.__all__
__all__ += indexing.__all__
__all__ += joining.__all__
__all__ += measures.__all__
__all__ += padding.__all__
__all__ += reordering.__all__
__all__ += reshaping.__all__
__all__ += scattering.__all__
__all__ += selecting.__all__
__all__ += sequences.__all__
__all__ += slicing.__all__
