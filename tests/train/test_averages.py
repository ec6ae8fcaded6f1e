import pytest
from numpy.testing import assert_allclose

import tensorspan as ts


@pytest.mark.parametrize(
    ("options", "of_variable", "of_tensor"),
    [
        ({}, 2.25, 2.0),
        ({"zero_debias": True}, 2.25, 8 / 3),
        ({"num_updates": 0}, 2.89, 2.88),
    ],
)
def test_averages_after_the_values_two_and_three(start, options, of_variable, of_tensor):
    w, x = ts.Variable(1.0), ts.placeholder(ts.float32, [])
    ema = ts.train.ExponentialMovingAverage(0.5, **options)
    with ts.control_dependencies([w.assign(x)]):
        update = ema.apply([w, x])
    session = start()
    for value in (2, 3):
        session.run(update, {x: value})
    assert_allclose(session.run([ema.average(w), ema.average(x)]), [of_variable, of_tensor], 1e-6)


def test_names():
    w, count = ts.Variable(1.0, name="w"), ts.train.create_global_step()
    ema = ts.train.ExponentialMovingAverage(0.5)
    assert (ema.average(w), ema.average_name(w)) == (None, "w/ExponentialMovingAverage")
    ema.apply()
    assert ema.average(w).name == "w/ExponentialMovingAverage:0"
    assert ema.variables_to_restore() == {"w/ExponentialMovingAverage": w, "global_step": count}
    assert ts.moving_average_variables() == ts.trainable_variables() == [w]
    with pytest.raises(TypeError, match="global_step"):
        ema.apply([count])


def test_an_update_in_a_branch_runs_only_when_taken(start):
    x, training = ts.placeholder(ts.float32, []), ts.placeholder(ts.bool, [])
    ema = ts.train.ExponentialMovingAverage(0.5)

    def update():
        with ts.control_dependencies([ema.apply([x])]):
            return ts.identity(x)

    mean = ts.cond(training, update, lambda: ema.average(x))
    session = start()
    assert [session.run(mean, {x: 8, training: on}) for on in (False, True, False)] == [0, 8, 4]
