"""The layers of neural networks, with attributes that ONNX's own tests leave out."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensorspan as ts
from tensorspan._engine.runtime.plan import Plan
from tests.formats.onnx.models import declared, model_of, parsed, run_node, session_for

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def case(op_type, *inputs, opset=21, outputs=1, **attributes):
    name = "-".join([op_type, *(x for x in attributes.values() if isinstance(x, str))])
    return pytest.param(op_type, opset, inputs, attributes, outputs, id=name)


def convolutions():
    for rank, auto_pad in itertools.product((1, 2, 3), ("NOTSET", "SAME_UPPER", "SAME_LOWER")):
        x, w = normal(2, 4, *[7, 6, 5][:rank]), normal(4, 2, *[4, 3, 2][:rank])
        attributes = {"strides": [2, 1, 3][:rank], "group": 2, "auto_pad": auto_pad}
        if auto_pad == "NOTSET":
            attributes |= {"pads": [1, 0, 2, 3, 0, 1][: 2 * rank], "dilations": [2, 1, 2][:rank]}
        yield case("Conv", x, w, normal(4), **attributes)
        yield case("ConvTranspose", x, w, normal(4), **attributes)
    x, w = normal(1, 2, 4, 5), normal(2, 3, 3, 2)
    yield case("ConvTranspose", x, w, strides=[2, 3], output_shape=[6, 15])
    yield case("ConvTranspose", x, w, strides=[2, 3], output_padding=[1, 2], pads=[0, 1, 2, 1])
    x, w, offsets = normal(2, 4, 5, 6), normal(6, 2, 2, 3), normal(2, 24, 3, 3)
    sliding = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    mask = normal(2, 12, 3, 3)
    yield case("DeformConv", x, w, offsets, normal(6), mask, group=2, offset_group=2, **sliding)
    yield case("Col2Im", normal(2, 12, 9), [5, 6], [2, 3], **sliding)


def pools():
    for rank, ceil_mode in itertools.product((1, 2, 3), (0, 1)):
        x = normal(2, 2, *[8, 7, 6][:rank])
        window = {"kernel_shape": [3, 2, 3][:rank], "strides": [3, 2, 2][:rank]}
        window |= {"pads": [1, 1, 0, 1, 0, 1][: 2 * rank], "ceil_mode": ceil_mode}
        yield case("MaxPool", x, outputs=2, storage_order=ceil_mode, **window)
        yield case("MaxPool", x, outputs=2, dilations=[2] * rank, **window)
        yield case("AveragePool", x, count_include_pad=1, **window)
        yield case("AveragePool", x, dilations=[2] * rank, **window)
        yield case("LpPool", x, p=3, **window)
    x = normal(1, 2, 7, 8)
    for op_type, auto_pad in itertools.product(("MaxPool", "AveragePool"), ("UPPER", "LOWER")):
        yield case(op_type, x, kernel_shape=[4, 3], strides=[2, 2], auto_pad=f"SAME_{auto_pad}")
    yield case(
        "MaxPool", np.zeros((1, 1, 3), np.uint8) + 1, outputs=2, kernel_shape=[2], pads=[1, 1]
    )
    yield case("GlobalLpPool", x, p=3)
    regions = floats([0, 0, 0, 15, 13], [0, 3, 5, 4, 5], [0, -9, 2, 30, 9], [0, 40, 40, 50, 50])
    yield case("MaxRoiPool", x, regions, pooled_shape=[3, 2], spatial_scale=0.5)
    for mode, ratio, opset in itertools.product(("avg", "max"), (0, 2), (10, 16)):
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        images = np.zeros(4, np.int64)
        yield case(
            "RoiAlign",
            x,
            regions[:, 1:],
            images,
            opset=opset,
            mode=mode,
            sampling_ratio=ratio,
            **bins,
        )


def norms():
    x = normal(2, 6, 3, 4) + 3
    yield case("BatchNormalization", x, *abs(normal(4, 6)), opset=9)
    yield case("BatchNormalization", x[..., 0, 0], *abs(normal(4, 6)))
    yield case("BatchNormalization", x, *abs(normal(4, 6, 3, 4)), opset=7, spatial=0)
    yield case("InstanceNormalization", x[..., 0], *normal(2, 6))
    yield case("GroupNormalization", x, *normal(2, 6), num_groups=3)
    yield case("MeanVarianceNormalization", x, axes=[2, 3])
    yield case("LpNormalization", x * (x > 3), p=1, axis=2)
    yield case("LRN", x, size=3, alpha=0.5)


def resizes():
    x = normal(1, 2, 10, 6)
    places = (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    )
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    blends = [{"nearest_mode": name} for name in roundings]
    blends += [{"mode": "linear"}, {"mode": "cubic", "exclude_outside": 1}]
    blends += [{"mode": name, "antialias": 1} for name in ("linear", "cubic")]
    targets = itertools.cycle([[floats(1, 1, 0.7, 2.5)]] * 2 + [[None, [1, 2, 15, 1]]])
    for (place, blend), target in zip(itertools.product(places, blends), targets, strict=False):
        yield case("Resize", x, None, *target, coordinate_transformation_mode=place, **blend)
    for mode in "nearest", "linear":
        yield case("Resize", x, floats(1, 1, 0.6, 1.5), opset=10, mode=mode)
        yield case("Upsample", x, opset=7, scales=[1.0, 1.0, 1.3, 3.0], mode=mode)
    yield case("Resize", normal(90), None, floats(1.3))
    yield case(
        "Resize", np.uint8([[[[255, 255], [0, 7]]]]), None, floats(1, 1, 2, 2), mode="linear"
    )
    yield case("Resize", x, None, None, [7, 7], axes=[3, 2], keep_aspect_ratio_policy="not_smaller")
    modes = itertools.product(
        ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    )
    for mode, padding, aligns in modes:
        grid = normal(2, 3, 4, 2) * 2
        yield case(
            "GridSample",
            normal(2, 2, 4, 5),
            grid,
            mode=mode,
            padding_mode=padding,
            align_corners=aligns,
        )
    yield case("AffineGrid", normal(2, 3, 4), [2, 1, 2, 3, 4])


def recurrences():
    lengths = np.array([4, 2, 0], np.int32)
    for op_type, gates, states in ("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2):
        weights = normal(2, 5 * gates, 2), normal(2, 5 * gates, 5) / 2, normal(2, 10 * gates)
        rest = [*normal(states, 2, 3, 5), *[normal(2, 15)] * (states - 1)]
        both = {"hidden_size": 5, "direction": "bidirectional", "outputs": 1 + states}
        x = normal(4, 3, 2)
        yield case(op_type, x, *weights, lengths, *rest, **both)
        yield case(op_type, x[:1], *weights, clip=0.7, **both)
        names = ["HardSigmoid", "Softsign", "LeakyRelu"][: {1: 1, 3: 2, 4: 3}[gates]]
        special = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}[
            op_type
        ]
        parameters = {"activation_alpha": [0.3, 0.1, 0.2, 0.4], "activation_beta": [0.4, 0.6]}
        yield case(op_type, x, *weights, activations=names * 2, **parameters, **special, **both)


def others():
    yield case("STFT", normal(2, 50, 1), 7, normal(12))
    yield case("STFT", normal(2, 50, 2), 7, None, 8, onesided=0)
    yield case("MelWeightMatrix", 40, 400, 16000, np.float32(20), np.float32(7600))
    yield case("Dropout", normal(3), np.float32(0.5), False, outputs=2)
    boxes, scores = abs(normal(2, 30, 4)), normal(2, 3, 30)
    for centred in 0, 1:
        yield case("NonMaxSuppression", boxes, scores, [5], floats(0.2), center_point_box=centred)
    yield case("NonMaxSuppression", boxes, scores)
    texts = np.array(["a,b,,c", "", " É  x ", "The"], object)
    yield case("StringSplit", texts, outputs=2, delimiter=",", maxsplit=2)
    yield case("StringSplit", texts, outputs=2)
    yield case("StringConcat", texts[:, None], texts)
    yield case("Equal", texts[:, None], texts)
    yield case("RegexFullMatch", texts, pattern=r"[\w ,]+")
    grams = {"pool_int64s": [1, 2, 1, 2, 2, 2, 0, 1, 2], "ngram_counts": [0, 2, 6]}
    grams |= {"ngram_indexes": [4, 0, 2, 1, 3], "weights": [1.0, 2.0, 3.0, 4.0, 5.0]}
    for mode in "TF", "IDF", "TFIDF":
        lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
        yield case("TfIdfVectorizer", RNG.integers(3, size=(2, 20)), mode=mode, **lengths, **grams)
    labels = np.array([[0, 2], [1, 1]])
    for op_type in "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
        yield case(op_type, normal(2, 3, 2), labels, abs(normal(3)), opset=12, ignore_index=2)
    yield case("CenterCropPad", normal(5, 4), [2, 7])


def tabular():
    x = floats([0, 1], [1, np.nan], [2, 3], [np.nan, 7], [1, 2])
    trees = {
        "tree_roots": [0, 2, 3],
        "nodes_featureids": [0, 1, 1, 0],
        "nodes_splits": numpy_helper.from_array(floats(1, 0, 2, 1)),
        "nodes_modes": numpy_helper.from_array(np.uint8([0, 6, 2, 5])),
        "membership_values": numpy_helper.from_array(floats(1, 7, np.nan)),
        "nodes_missing_value_tracks_true": [1, 0, 0, 1],
        "nodes_truenodeids": [1, 1, 3, 5],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [0, 2, 4, 6],
        "nodes_falseleafs": [1, 1, 1, 1],
        "leaf_targetids": [0, 1, 0, 0, 1, 1, 1],
        "leaf_weights": numpy_helper.from_array(normal(7)),
    }
    ml = {"domain": "ai.onnx.ml"}
    for kind in range(4):
        settings = {"n_targets": 2, "aggregate_function": kind}
        yield case("TreeEnsemble", x, **settings, **trees, **ml)
    yield case("LabelEncoder", x, keys_floats=[1.0, np.nan], values_strings=["one", "none"], **ml)
    yield case("ArrayFeatureExtractor", x[2], [1, 0, 1], **ml)


def judge_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def one_node(op_type, opset, inputs, attributes, outputs):
    """Return a model in which only vectors have known sizes, and its feeds."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    ports = [declared(k, x, x.shape if x.ndim < 2 else [None] * x.ndim) for k, x in feeds.items()]
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    model = model_of([node], ports, results, opset=opset)
    model.ir_version = 10
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5))
    return model, feeds


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes", "outputs"),
    [*convolutions(), *pools(), *norms(), *resizes(), *recurrences(), *others(), *tabular()],
)
def test_a_node_agrees_with_onnxruntime(op_type, opset, inputs, attributes, outputs):
    model, feeds = one_node(op_type, opset, inputs, attributes, outputs)
    wanted = judge_of(model).run(None, feeds)
    of_feeds = session_for(model).run(None, feeds)
    model.graph.ClearField("input")
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feeds.items())
    for results in of_feeds, session_for(model).run(None, {}):
        for got, want in zip(results, wanted, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype == np.float32:
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=3e-5)
            else:
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("length", [1, 7, 512, 521, 1200, 2 * 521])
def test_fourier_transforms_of_short_long_and_prime_lengths(length):
    x = RNG.standard_normal((2, 600, 2))
    signal = x @ [1, 1j]
    for given, attributes, want in [
        (x, {}, np.fft.fft(signal, length)),
        (x, {"inverse": 1}, np.fft.ifft(signal, length)),
        (x[..., :1], {"onesided": 1}, np.fft.rfft(signal.real, length)),
        (x, {"inverse": 1, "onesided": 1}, np.fft.irfft(signal, length)),
    ]:
        (got,) = run_node("DFT", 20, [given, length], attributes, 1, "unknown rank")
        np.testing.assert_allclose(got @ [1, 1j][: got.shape[-1]], want, atol=1e-10)


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes", "outputs"),
    [
        case("ConvTranspose", normal(1, 2, 4), normal(2, 1, 3), strides=[2], pads=[1, 0]),
        case("MaxPool", normal(1, 1, 7), kernel_shape=[2], dilations=[2], pads=[1, 1]),
        case("AveragePool", normal(1, 1, 4, 4), kernel_shape=[3, 3], pads=[1] * 4),
        case("Resize", normal(1, 4, 9), None, floats(1, 1.5, 0.4), mode="cubic", antialias=1),
        case("Resize", normal(2, 3), None, None, [3, 7]),
        case("GridSample", normal(1, 2, 3, 3), normal(1, 2, 2, 2)),
        case("RoiAlign", normal(1, 2, 5, 5), floats([0, 1, 3, 4]), [0]),
        case("LSTM", normal(3, 2, 2), normal(1, 8, 2), normal(1, 8, 2), hidden_size=2),
        case("STFT", normal(1, 20, 1), 3, normal(8)),
        case("DFT", normal(1, 5, 2), 8),
        case("InstanceNormalization", normal(1, 2, 5), *normal(2, 2)),
    ],
)
def test_the_gradient_predicts_a_small_change(
    op_type, opset, inputs, attributes, outputs, tmp_path
):
    model, feeds = one_node(op_type, opset, inputs, attributes, outputs)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graph = ts.load_graph(tmp_path / "model.onnx")
    x, y = graph.get_tensor_by_name("in0"), graph.get_tensor_by_name("out0")
    feeds = {graph.get_tensor_by_name(name): value for name, value in feeds.items()}
    with graph.as_default(), ts.Session(devices=["numpy"]) as session:
        loss = ts.reduce_sum(ts.sin(y))
        gradient = session.run(ts.convert_to_tensor(ts.gradients(loss, x)[0]), feeds)
        step = np.random.default_rng(1).standard_normal(gradient.shape) * 1e-3
        up, down = (session.run(loss, feeds | {x: feeds[x] + s}) for s in (step, -step))
    assert (up - down) / 2 == pytest.approx(np.sum(gradient * step), rel=0.01, abs=5e-6)


NETWORK = """
net (float[1, 1, H, W] x) => (float[1, 1, ?, ?] y)
<float[1, 1, 2, 2] w = {1, -2, 3, 1}, float[4] twice = {1, 1, 2, 2}, float[1] one = {1}> {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
    b = BatchNormalization(a, one, one, one, one)
    c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(b)
    d = Resize(c, , twice)
    size = Shape(x)
    y = Resize<mode = "linear">(d, , , size)
}
"""


def test_a_network_runs_at_new_sizes_without_being_planned_again(monkeypatch):
    model, planned, new_stage = parsed(NETWORK), [], Plan.new_stage
    monkeypatch.setattr(Plan, "new_stage", lambda *a, **k: planned.append(1) or new_stage(*a, **k))
    session, judge = session_for(model), judge_of(model)
    for size in (20, 23), (25, 31), (22, 40), (37, 26), (30, 29):
        feeds = {"x": normal(1, 1, *size)}
        np.testing.assert_allclose(session.run(None, feeds), judge.run(None, feeds), atol=1e-4)
    assert len(planned) == 2  # The first is for exact sizes, and the second for all others.


def test_bytes_that_are_no_image_give_an_empty_one():
    (image,) = run_node("ImageDecoder", 20, [np.uint8([1, 2, 3])], {}, 1, "known shape")
    assert image.shape == (0, 0, 3)


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [("[[:alpha:]]+", [False, True]), (r"\pL+", [True, True]), ("(?i)É", [True, False])],
)
def test_a_pattern_has_the_syntax_of_re2(pattern, wanted):
    texts = np.array(["é", "ab"], object)
    (found,) = run_node("RegexFullMatch", 20, [texts], {"pattern": pattern}, 1, "constants")
    assert found.tolist() == wanted


def test_scan_of_opset_8_stops_at_each_length():
    ports = [declared(name, floats(), []) for name in ("sum", "x", "next", "copy")]
    nodes = [
        helper.make_node("Add", ["sum", "x"], ["next"]),
        helper.make_node("Neg", ["next"], ["copy"]),
    ]
    body = helper.make_graph(nodes, "body", ports[:2], ports[2:])
    inputs = [[3, 2], floats(0, 10), floats([1, 2, 3], [4, 5, 6])]
    attributes = {"body": body, "num_scan_inputs": 1, "directions": [1]}
    sums, rows = run_node("Scan", 8, inputs, attributes, 2, "known shape")
    assert (sums.tolist(), rows.tolist()) == ([6, 19], [[-3, -5, -6], [-15, -19, 0]])


MANY = 20_000
DRAWS = [
    # Each has the mean and the standard deviation that it should show.
    ("RandomUniform", [], {"shape": [MANY], "low": 2.0, "high": 5.0}, 3.5, 0.75**0.5),
    ("RandomUniformLike", [np.zeros(MANY)], {}, 0.5, 12**-0.5),
    ("RandomNormal", [], {"shape": [MANY], "mean": -1.0, "scale": 3.0}, -1, 3),
    ("RandomNormalLike", [np.zeros(MANY, np.int32)], {"dtype": 1}, 0, 1),
    ("Bernoulli", [np.full(MANY, 0.2, np.float32)], {}, 0.2, 0.4),
    ("Multinomial", [np.log(floats([1, 1, 2]))], {"sample_size": MANY}, 1.25, 0.6875**0.5),
    ("Dropout", [np.ones(MANY, np.float32), np.float32(0.2), True], {}, 1, 0.5),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "mean", "deviation"), DRAWS)
def test_draws_follow_their_distribution_and_their_seed(
    op_type, inputs, attributes, mean, deviation
):
    def two_runs(seed):
        seeded = {"seed": int(seed * 10) if op_type == "Dropout" else seed} if seed else {}
        model, feeds = one_node(op_type, 21, inputs, attributes | seeded, 1)
        session = session_for(model)
        return np.stack([session.run(None, feeds)[0] for _ in range(2)])

    drawn = two_runs(0.1)
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert not np.array_equal(*drawn)
    assert np.array_equal(drawn, two_runs(0.1))
    assert not np.array_equal(drawn, two_runs(0.2))
    assert not np.array_equal(two_runs(None), two_runs(None))
