"""More elements than an int32 can count. Only a GPU has the memory and the speed for it."""

import numpy as np
import pytest

import tensorspan as ts

ROWS, COLUMNS = 2**16 + 1, 2**15 + 3


@pytest.mark.slow
def test_a_tensor_with_more_than_2_to_the_31_elements():
    gpus = [device for device in ts.list_devices() if device.type == "GPU"]
    if not gpus:
        pytest.skip("this machine has no GPU")
    rows, columns = (np.arange(n).astype(np.uint8) % 101 for n in (ROWS, COLUMNS))
    a, b, table = (ts.placeholder(ts.uint8, x) for x in ([ROWS, 1], [COLUMNS], [ROWS, COLUMNS]))
    session = ts.Session(devices=gpus[:1], fallback=False)
    made = session.run(a + b, {a: rows[:, None], b: columns}, download=False)

    flat, last = ts.reshape(table, [-1]), np.int64(ROWS * COLUMNS - 1)
    fetches = [ts.reduce_sum(ts.cast(table, ts.int64)), ts.gather(flat, last), table[::-1][0]]
    total, corner, last_row = session.run(fetches, {table: made})
    assert total == int(rows.sum()) * COLUMNS + int(columns.sum()) * ROWS
    assert corner == rows[-1] + columns[-1]
    np.testing.assert_array_equal(last_row, rows[-1] + columns)
    np.testing.assert_array_equal(made.numpy()[-1], last_row)
