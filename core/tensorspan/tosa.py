"""The operators of Arm's TOSA 1.0, under the specification's names. See docs/tosa.md."""

from tensorspan._engine.ops.tosa.binary import *
from tensorspan._engine.ops.tosa.control import *
from tensorspan._engine.ops.tosa.conversion import *
from tensorspan._engine.ops.tosa.extremes import *
from tensorspan._engine.ops.tosa.indexing import *
from tensorspan._engine.ops.tosa.layout import *
from tensorspan._engine.ops.tosa.pooling import *
from tensorspan._engine.ops.tosa.products import *
from tensorspan._engine.ops.tosa.reductions import *
from tensorspan._engine.ops.tosa.resize import *
from tensorspan._engine.ops.tosa.unary import *
