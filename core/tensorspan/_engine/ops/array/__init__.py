"""The ops that make, measure, rearrange and index arrays."""

from tensorspan._engine.ops.array import along_axes as along_axes
from tensorspan._engine.ops.array import combining_scatters as combining_scatters
from tensorspan._engine.ops.array import distinct_slices as distinct_slices
from tensorspan._engine.ops.array import open_range as open_range
from tensorspan._engine.ops.array import positions as positions
from tensorspan._engine.ops.array import rank_dependent as rank_dependent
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
