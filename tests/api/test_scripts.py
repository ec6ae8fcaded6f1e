"""The helpers that TensorFlow 1 scripts use around their models."""

import numpy as np
import pytest

import tensorspan as ts


@ts.RegisterGradient("TestDoubled")
def doubled(op, grad):
    return 2 * grad


def test_a_custom_gradient_works_in_a_loop_and_with_variables(start):
    w, x = ts.Variable(2.0), ts.constant(3.0)

    @ts.custom_gradient
    def scaled(value):
        return value * w, lambda grad, variables: (-grad, [grad * value * 10])

    y = ts.foldl(lambda total, _: scaled(total), ts.range(2), x)
    assert start().run([y, *ts.gradients(y, [x, w])]) == [12, 1, 60 - 30]
    with pytest.raises(TypeError, match="variables"):
        ts.custom_gradient(lambda value: (value * w, lambda grad: grad))(x)


@pytest.mark.parametrize(("name", "slope"), [("Identity", 1), ("TestDoubled", 2)])
@pytest.mark.parametrize("function", [ts.sign, ts.round, ts.exp])
def test_an_override_lasts_for_its_block(graph, start, function, name, slope):
    x = ts.constant(0.3)
    with graph.gradient_override_map(dict.fromkeys(["Sign", "Round", "Exp"], name)):
        y = function(x)
    assert start().run(ts.gradients(y, x)) == [slope]
    assert start().run(ts.gradients(ts.exp(x), x)) == [pytest.approx(np.exp(0.3))]


def test_a_template_shares_its_variables():
    first, second = (ts.make_template("f", ts.get_variable, name="w", shape=[]) for _ in "12")
    assert first() is first()
    assert [first().name, second().name] == ["f/w:0", "f_1/w:0"]


def test_nests():
    nest = {"b": (1, 2), "a": [3]}
    assert ts.nest.flatten(nest) == [3, 1, 2]
    assert ts.nest.map_structure(pow, nest, nest) == ts.nest.pack_sequence_as(nest, [27, 1, 4])
    with pytest.raises(ValueError, match="3 leaves"):
        ts.nest.pack_sequence_as(nest, [1])


def test_only_a_graph_that_was_built_here_reads_files(graph, start, tmp_path):
    (tmp_path / "file").write_bytes(b"a\0")
    contents = ts.read_file(tmp_path / "file")
    assert start().run(contents) == b"a\0"
    with pytest.warns(UserWarning, match="ReadFile"):
        (imported,) = ts.import_graph_def(graph.as_graph_def(), return_elements=[contents.name])
    with pytest.raises(ts.errors.Error, match="ReadFile"):
        start().run(imported)


def test_each_image_is_standardized(start):
    images = np.uint8([[0, 4], [7, 7]]).reshape(2, 1, 2, 1)
    assert start().run(ts.image.per_image_standardization(images)).ravel().tolist() == [-1, 1, 0, 0]


def test_opening_lines(fakes):
    assert ts.__version__ == ts.VERSION
    assert not ts.test.is_gpu_available()
    assert [device.device_type for device in ts.config.list_physical_devices()] == ["CPU"]
    config = ts.ConfigProto()
    config.graph_options.optimizer_options.global_jit_level = ts.OptimizerOptions.ON_1
    assert ts.Session(config=config).run(ts.constant(1)) == 1
    with pytest.raises(ts.errors.UnimplementedError, match="operation_timeout_in_ms"):
        ts.Session(config=ts.ConfigProto(operation_timeout_in_ms=5))


def test_an_image_summary_scales_floats(start):
    summary = ts.summary.image("seen", np.float32([-1, 0, 1, np.nan]).reshape(1, 1, 4, 1))
    (value,) = ts.Summary.FromString(start().run(summary)).value
    pixels = start().run(ts.image.decode_png(value.image.encoded_image_string))
    assert (value.tag, pixels.ravel().tolist()) == ("seen/image/0", [1, 128, 255, 255])
