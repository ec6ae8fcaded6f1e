"""Variable scopes. The expected names are TensorFlow's."""

import pytest

import tensorspan as ts


def make(name="v", shape=()):
    return ts.get_variable(name, shape)


def test_variables_follow_variable_scopes_and_ops_follow_name_scopes():
    with ts.name_scope("tower"), ts.variable_scope("a"), ts.variable_scope("b") as inner:
        made = [make(), ts.Variable(0, name="v"), ts.constant(0)]
    with ts.variable_scope("other"), ts.variable_scope(inner):
        made += [make("w"), ts.constant(0)]
    assert [x.op.name for x in made] == [
        "a/b/v",
        "tower/a/b/v",
        "tower/a/b/Const",
        "a/b/w",
        "other/b/Const",
    ]
    assert inner.original_name_scope == "tower/a/b/"
    assert ts.trainable_variables("a/") == inner.trainable_variables() == [made[0], made[3]]


def test_default_names_repeat_on_each_visit():
    def blocks():
        for _ in range(2):
            with ts.variable_scope(None, default_name="block"):
                yield make()

    with ts.variable_scope("net"):
        first = list(blocks())
    with ts.variable_scope("net", reuse=True):
        assert list(blocks()) == first
    assert [x.name for x in first] == ["net/block/v:0", "net/block_1/v:0"]


def test_reuse_is_inherited_and_ends_with_its_scope():
    with ts.variable_scope("a") as scope:
        first = make("b/v")
        scope.reuse_variables()
        with ts.variable_scope("b", reuse=False):
            assert make() is first
    assert not ts.get_variable_scope().reuse


def test_a_scope_can_be_kept_and_entered_again():
    scope = ts.variable_scope("a", reuse=ts.AUTO_REUSE)
    with scope:
        first = make()
    with scope:
        assert make() is first


def test_a_scope_gives_defaults(start):
    with ts.variable_scope(
        "a", initializer=ts.constant_initializer(3), dtype=ts.float64, regularizer=ts.square
    ):
        v = make()
        ts.get_variable("free", [], regularizer=ts.no_regularizer)
    assert v.dtype is ts.float64
    assert start().run(ts.get_collection(ts.GraphKeys.REGULARIZATION_LOSSES)) == [9]


def test_custom_getters_nest(start):
    def then(change):
        return lambda getter, *args, **kwargs: change(getter(*args, **kwargs))

    with (
        ts.variable_scope("a", custom_getter=then(lambda x: x + 1)),
        ts.variable_scope("b", custom_getter=then(lambda x: x * 10)),
    ):
        v = ts.get_variable("v", initializer=2.0)
    assert start().run(v) == 30


def test_each_graph_has_its_own_variables():
    first = make()
    with ts.Graph().as_default():
        assert make() is not first


@pytest.mark.parametrize(
    ("reuse", "arguments", "words"),
    [
        (None, ("v", [2]), "a/v already exists.*test_scopes.py"),
        (True, ("w", [2]), "a/w does not exist"),
        (True, ("v", [3]), r"a/v as float32\[3\]: it is float32\[2\]"),
        (ts.AUTO_REUSE, ("v", [2], ts.int32), "a/v as int32"),
        (None, ("w",), "a/w needs a fully known shape"),
        (None, ("w", [None]), "a/w needs a fully known shape"),
        (None, ("w", [1], None, [1.0]), "give it no shape"),
    ],
)
def test_refusals(reuse, arguments, words):
    make("a/v", [2])
    with (
        pytest.raises(ts.errors.InvalidValueError, match=words),
        ts.variable_scope("a", reuse=reuse),
    ):
        ts.get_variable(*arguments)
    assert ts.get_variable_scope().name == ""
