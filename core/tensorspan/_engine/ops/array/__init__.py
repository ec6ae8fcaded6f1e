"""The ops that make, measure, rearrange and index arrays."""

from tensorspan._engine.ops.array import (  # noqa: F401
    blocks,
    combining_scatters,
    creation,
    data_dependent,
    distinct_slices,
    edges,
    gathering,
    indexing,
    joining,
    measures,
    open_range,
    padding,
    positions,
    ranges,
    reordering,
    reranking,
    reshaping,
    scattering,
    slicing,
)
from tensorspan._engine.ops.array.blocks import *
from tensorspan._engine.ops.array.creation import *
from tensorspan._engine.ops.array.data_dependent import *
from tensorspan._engine.ops.array.gathering import *
from tensorspan._engine.ops.array.joining import *
from tensorspan._engine.ops.array.measures import *
from tensorspan._engine.ops.array.padding import *
from tensorspan._engine.ops.array.ranges import *
from tensorspan._engine.ops.array.reordering import *
from tensorspan._engine.ops.array.reshaping import *
from tensorspan._engine.ops.array.scattering import *
from tensorspan._engine.ops.array.slicing import *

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
__all__ += data_dependent.__all__
__all__ += ranges.__all__
__all__ += slicing.__all__
