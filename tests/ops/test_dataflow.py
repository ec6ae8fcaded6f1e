"""The control flow that only files hold: Switch and Merge, frames, stacks, arrays and calls."""

import pytest

import tensorspan as ts
from tensorspan._engine.graph.function import Function, close_over
from tensorspan._engine.ops.control.dataflow import (
    Enter,
    Exit,
    LoopCond,
    Merge,
    NextIteration,
    Switch,
)
from tensorspan._engine.ops.control.functional import StatefulPartitionedCall
from tensorspan._engine.ops.lists import resources


@pytest.fixture
def session():
    with ts.Session(devices=["numpy"], fallback=False) as opened:
        yield opened


def switch(x, pred):
    return Switch().apply(x, pred).outputs


def loop(cond, body, *first, constants=()):
    """A loop as TensorFlow 1 builds it. Python numbers in it would be outside its frame."""
    outer = [Enter(frame_name="loop", is_constant=True)(x) for x in constants]
    heads = [Merge()(*[Enter(frame_name="loop")(x)] * 2) for x in first]
    goes_on = LoopCond()(cond(*heads, *outer))
    last, now = zip(*(switch(head, goes_on) for head in heads), strict=True)
    for head, later in zip(heads, body(*now, *outer), strict=True):
        head.op._set_inputs([head.op.inputs[0], NextIteration()(later)])
    return [Exit()(x) for x in last]


def counted(numbers, step, first, *constants):
    """Repeat `value = step(value, *constants)`. `numbers` are the count's start, step and end."""
    start, *bounds = numbers
    return loop(
        lambda i, _, stride, end, *rest: i < end,
        lambda i, value, stride, end, *rest: (i + stride, step(value, *rest)),
        start,
        first,
        constants=[*bounds, *constants],
    )[1]


@pytest.mark.parametrize(
    ("p", "q", "expected"), [(False, True, 30), (True, False, -3), (True, True, 9)]
)
def test_nested_switches(session, p, q, expected):
    no, yes = switch(ts.constant(3), p)
    inner_no, inner_yes = switch(yes, switch(q, p)[1])
    assert session.run(Merge()(no * 10, Merge()(-inner_no, inner_yes * yes))) == expected


@pytest.mark.parametrize(("p", "q", "expected"), [(True, False, [1, 0]), (False, True, [2, 1])])
def test_a_merge_of_unrelated_branches(session, p, q, expected):
    merged = Merge().apply(switch(1, p)[1], switch(2, q)[1])
    assert session.run([x + 0 for x in merged.outputs]) == expected


def test_what_has_no_value_cannot_be_fetched_and_does_not_run(session):
    _, dead = switch(ts.constant(False), False)
    session.run(ts.Assert(dead, ["ran"]))
    for fetch in (dead, ts.logical_not(dead), Merge()(dead, dead)):
        with pytest.raises(ts.errors.InvalidArgumentError, match="not taken"):
            session.run(fetch)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_is_written_through_switches(session, use_resource):
    v, p = ts.Variable(0, use_resource=use_resource), ts.placeholder(ts.bool, [])
    op = v.assign_add(1, read_value=False).definition
    write = op.apply(switch(switch(v.handle, p)[1], True)[1], 1)
    session.run(v.initializer)
    for taken in (True, False, True):
        session.run(write, {p: taken})
    assert session.run(v) == 2


def test_loops_nest_and_are_told_apart_whatever_their_names(session):
    def inner(total, zero, one, three):
        return counted((zero, one, three), lambda x, one: x + one, total, one)

    numbers = [ts.constant(n) for n in (0, 1, 3)]
    twelve = counted(numbers, inner, numbers[2], *numbers)
    assert session.run(counted(numbers, lambda x: x + x, twelve)) == 96


def test_a_loop_on_an_untaken_branch_does_not_run(session):
    no, yes = switch(ts.constant(1), False)
    (endless,) = loop(lambda x: ts.equal(x, x), lambda x: [x], yes)
    assert session.run(Merge()(no, endless)) == 1


def test_a_second_loop_pops_what_the_first_pushed(session):
    numbers = [ts.constant(n) for n in (0, 1, 3)]
    stack = resources.StackV2(elem_type=ts.int32)(-1)

    def push(x, stack, one):
        return resources.StackPushV2()(stack, x) + one

    def pop(digits, stack, ten):
        with ts.control_dependencies([ts.identity(digits)]):
            return digits * ten + resources.StackPopV2(elem_type=ts.int32)(stack)

    four = counted(numbers, push, 1, stack, 1)
    assert session.run(counted(numbers, pop, four, stack, 10)) == 4321


def test_the_gradient_of_a_tensor_array_adds_its_writes_up(session):
    handle, flow = resources.TensorArrayV3(dtype=ts.float32).apply(2).outputs
    flow = resources.TensorArrayScatterV3()(handle, [0, 1], ts.ones([2, 3]), flow)
    for _ in range(2):
        grad, flow = resources.TensorArrayGradV3(source="a").apply(handle, flow).outputs
        flow = resources.TensorArrayWriteV3()(grad, 1, [1.0, 2.0, 3.0], flow)
    summed = resources.TensorArrayGatherV3(dtype=ts.float32)(grad, [0, 1], flow)
    assert session.run(summed).tolist() == [[0, 0, 0], [2, 4, 6]]
    with pytest.raises(ts.errors.InvalidArgumentError, match="written twice"):
        session.run(resources.TensorArrayWriteV3()(handle, 1, ts.ones([3]), flow))


def inside_of_a_loop():
    (last,) = loop(lambda x: x < x, lambda x: [x], 0)
    return last.op.inputs[0]


MALFORMED = {
    "cannot be fetched": inside_of_a_loop,
    "different loops": lambda: loop(lambda x: x < 3, lambda x: [x], 0),
    "not inside a loop": lambda: Exit()(1),
    "0 LoopCond": lambda: Exit()(Enter(frame_name="loop")(1)),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_loops_are_refused(session, message):
    with pytest.raises(ts.errors.InvalidArgumentError, match=message):
        session.run(MALFORMED[message]())


def test_a_thousand_conds_in_a_row_are_one_stage(session):
    x, p = ts.placeholder(ts.int32, []), ts.placeholder(ts.bool, [])
    y = x
    for _ in range(1000):
        y = Merge()(*switch(y, p))
    assert session.run(y, {x: 4, p: True}) == 4
    assert session.last_run.stages_planned == 1


def test_a_call_is_inlined_with_its_effects(session):
    v, x = ts.Variable(0.0, use_resource=True), ts.placeholder(ts.float32, [])
    function = Function.inside(session.graph, "f")
    with function.as_default():
        function.outputs = [x * 2]
        function.effects = [v.assign_add(x, read_value=False)]
    call, operands = StatefulPartitionedCall.of([function]), close_over([function])
    y = call(call(*operands), *operands[1:])
    session.run(v.initializer)
    assert session.run(y, {x: 1}) == 4
    assert "host" not in session.last_run.placement.values()
    assert session.run(v) == 3


def test_a_function_that_calls_itself_is_refused():
    text = """
        node { name: "y" op: "again" }
        library { function {
            signature { name: "again" }
            node_def { name: "inner" op: "again" }
        } }
    """
    with pytest.raises(ts.errors.Error, match="calls itself"):
        ts.Graph.parse_from_string(text)
