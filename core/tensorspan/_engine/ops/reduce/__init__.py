"""The ops that combine elements along axes."""

from tensorspan._engine.ops.reduce import searching as searching
from tensorspan._engine.ops.reduce import segment_products as segment_products
from tensorspan._engine.ops.reduce import sparse_segments as sparse_segments
from tensorspan._engine.ops.reduce.counting import *
from tensorspan._engine.ops.reduce.functions import *
from tensorspan._engine.ops.reduce.functions import reduce_euclidean_norm as reduce_euclidean_norm
from tensorspan._engine.ops.reduce.functions import reduce_std as reduce_std
from tensorspan._engine.ops.reduce.functions import reduce_variance as reduce_variance
from tensorspan._engine.ops.reduce.ordering import *
from tensorspan._engine.ops.reduce.ordering import top_k as top_k
from tensorspan._engine.ops.reduce.scans import *
from tensorspan._engine.ops.reduce.segments import *
