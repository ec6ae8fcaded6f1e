"""`ts.debugging`: assertions and checks."""

from tensorspan._engine.ops.debug import numerics as _numerics
from tensorspan._engine.ops.debug.assertions import Assert as Assert
from tensorspan._engine.ops.debug.assertions import assert_equal as assert_equal
from tensorspan._engine.ops.debug.assertions import assert_greater as assert_greater
from tensorspan._engine.ops.debug.assertions import assert_greater_equal as assert_greater_equal
from tensorspan._engine.ops.debug.assertions import assert_integer as assert_integer
from tensorspan._engine.ops.debug.assertions import assert_less as assert_less
from tensorspan._engine.ops.debug.assertions import assert_less_equal as assert_less_equal
from tensorspan._engine.ops.debug.assertions import assert_near as assert_near
from tensorspan._engine.ops.debug.assertions import assert_negative as assert_negative
from tensorspan._engine.ops.debug.assertions import assert_non_negative as assert_non_negative
from tensorspan._engine.ops.debug.assertions import assert_non_positive as assert_non_positive
from tensorspan._engine.ops.debug.assertions import assert_none_equal as assert_none_equal
from tensorspan._engine.ops.debug.assertions import assert_positive as assert_positive
from tensorspan._engine.ops.debug.assertions import assert_rank as assert_rank
from tensorspan._engine.ops.debug.assertions import assert_rank_at_least as assert_rank_at_least
from tensorspan._engine.ops.debug.assertions import assert_rank_in as assert_rank_in
from tensorspan._engine.ops.debug.assertions import assert_scalar as assert_scalar
from tensorspan._engine.ops.debug.assertions import assert_type as assert_type
from tensorspan._engine.ops.debug.numerics import check_numerics as check_numerics
from tensorspan._engine.ops.math import is_finite as is_finite
from tensorspan._engine.ops.math import is_inf as is_inf
from tensorspan._engine.ops.math import is_nan as is_nan

assert_all_finite = _numerics.verify_tensor_all_finite
