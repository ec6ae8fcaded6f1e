"""Exports a SavedModel for each preprocessing layer of Keras 3 and of tf_keras, with its answers.

Run it with a Python that has `tensorflow`, `tf_keras` and `scipy`:

    python tests/recorded/record_keras.py tests/recorded/keras.tar.xz

The archive has a folder for each model. Beside the model lies `answers.npz`, which holds the inputs
and outputs of its serving signature as "in/NAME" and "out/NAME".
"""

import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0, 255, (2, 8, 10, 3)).astype("float32")
SOUND = RANDOM.normal(size=(2, 96)).astype("float32")
NUMBERS = RANDOM.normal(size=(4, 3)).astype("float32")
IDS = np.array([[1, 3, 3], [0, 2, 4], [4, 4, 1]])
CODES = np.array([[12, 36, 7], [1138, -1, 42], [42, 42, 1000]])
WORDS = np.array([["ant", "bee", "yak"], ["", "cod", "élan"], ["bee", "bee", "x" * 70]], object)
TEXTS = np.array([["The cat, the HAT!"], [""], ["  Élan\tand a (very) odd cat's hat "]], object)
CORPUS = ["the cat sat", "a hat and the cat", "Élan is odd"]
NAMES = ["ant", "bee", "cod"]
# These change an image only in training, and each takes these arguments.
AUGMENTATIONS = {
    "AugMix": (), "CutMix": (), "MixUp": (), "Mosaic": (),
    "RandAugment": (), "RandomBrightness": (0.2,),
    "RandomColorDegeneration": (0.2,), "RandomColorJitter": (), "RandomContrast": (0.2,),
    "RandomCrop": (4, 6), "RandomElasticTransform": (), "RandomErasing": (), "RandomFlip": (),
    "RandomGaussianBlur": (), "RandomGrayscale": (), "RandomHeight": (0.2,), "RandomHue": (0.2,),
    "RandomInvert": (), "RandomPerspective": (), "RandomPosterization": (4,),
    "RandomRotation": (0.2,), "RandomSaturation": (0.2,), "RandomSharpness": (0.2,),
    "RandomShear": (0.2,), "RandomTranslation": (0.2, 0.2), "RandomWidth": (0.2,),
    "RandomZoom": (0.2,),
}  # fmt: skip
DRAWING = [
    name for name in AUGMENTATIONS if name.startswith("Random") and hasattr(keras.layers, name)
]


def adapted(layer, data):
    layer.adapt(data)
    return layer


def layer_cases(library, vocabulary_file):
    """Yield a name, a function that makes the layer, and its inputs."""
    L = library.layers
    yield "CenterCrop", lambda: L.CenterCrop(4, 6), [IMAGES]
    yield "Rescaling", lambda: L.Rescaling(1 / 127.5, -1), [IMAGES]
    for method in ("bilinear", "nearest", "bicubic", "lanczos3"):
        yield f"Resizing-{method}", lambda m=method: L.Resizing(5, 5, m, True), [IMAGES]
    yield "Normalization", lambda: adapted(L.Normalization(), NUMBERS), [NUMBERS]
    yield "Discretization", lambda: adapted(L.Discretization(num_bins=4), NUMBERS), [NUMBERS]
    yield "Hashing-salted", lambda: L.Hashing(1000, salt=[133, 137], mask_value=""), [WORDS]
    yield "Hashing-integers", lambda: L.Hashing(1000), [CODES]
    yield "HashedCrossing", lambda: L.HashedCrossing(1000), [WORDS[:, :1], CODES[:, :1]]
    yield "HashedCrossing-one_hot", lambda: L.HashedCrossing(9, "one_hot"), [IDS[:, :1]] * 2
    yield "StringLookup-file", lambda: L.StringLookup(vocabulary=vocabulary_file), [WORDS]
    yield "StringLookup-invert", lambda: L.StringLookup(vocabulary=NAMES, invert=True), [IDS]
    yield "IntegerLookup-invert", lambda: L.IntegerLookup(vocabulary=[7, 9], invert=True), [IDS]
    for mode in ("int", "one_hot", "multi_hot", "count", "tf_idf"):
        part = np.s_[:, :1] if mode == "one_hot" else np.s_[:]
        oov = {"output_mode": mode, "num_oov_indices": 2}
        yield (
            f"StringLookup-{mode}",
            lambda o=oov: adapted(L.StringLookup(**o), WORDS[:2].tolist()),
            [WORDS[part]],
        )
        yield (
            f"IntegerLookup-{mode}",
            lambda o=oov: adapted(L.IntegerLookup(**o), CODES[:2]),
            [CODES[part]],
        )
        if mode != "one_hot":
            yield (
                f"TextVectorization-{mode}",
                lambda m=mode: adapted(L.TextVectorization(output_mode=m, ngrams=2), CORPUS),
                [TEXTS],
            )
        if mode != "tf_idf":
            yield f"Hashing-{mode}", lambda m=mode: L.Hashing(7, output_mode=m), [WORDS[part]]
            yield (
                f"Discretization-{mode}",
                lambda m=mode: L.Discretization([-1.0, 0.0, 1.0], output_mode=m),
                [NUMBERS[part]],
            )
        if mode not in ("int", "tf_idf"):
            yield f"CategoryEncoding-{mode}", lambda m=mode: L.CategoryEncoding(5, m), [IDS[part]]
    yield (
        "StringLookup-strict",
        lambda: L.StringLookup(vocabulary=NAMES, num_oov_indices=0),
        [WORDS[:1, :2]],
    )
    yield (
        "TextVectorization-padded",
        lambda: adapted(L.TextVectorization(output_sequence_length=5), CORPUS),
        [TEXTS],
    )
    yield (
        "TextVectorization-characters",
        lambda: adapted(L.TextVectorization(split="character"), CORPUS),
        [TEXTS],
    )
    if library is keras:
        yield "AutoContrast", L.AutoContrast, [IMAGES]
        yield "Equalization", lambda: L.Lambda(L.Equalization().call, IMAGES.shape[1:]), [IMAGES]
        yield "Solarization", lambda: L.Solarization(threshold_factor=(0.5, 0.5)), [IMAGES]
        yield "MaxNumBoundingBoxes", lambda: L.MaxNumBoundingBoxes(3), [IMAGES]
        yield (
            "CLAHE",
            lambda: L.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 2)),
            [IMAGES],
        )
        yield "Pipeline", lambda: L.Pipeline([L.Rescaling(0.5), L.CenterCrop(4, 4)]), [IMAGES]
        yield "MelSpectrogram", lambda: L.MelSpectrogram(32, 16, num_mel_bins=6), [SOUND]
        for mode in ("log", "stft"):
            yield (
                f"STFTSpectrogram-{mode}",
                lambda m=mode: L.STFTSpectrogram(m, 32, 16),
                [SOUND[..., None]],
            )
        yield "Dense-bfloat16", lambda: L.Dense(2, "relu", dtype="bfloat16"), [NUMBERS]
    for name, arguments in AUGMENTATIONS.items():
        if hasattr(L, name):
            yield (
                name,
                lambda n=name, a=arguments: partial(getattr(L, n)(*a), training=False),
                [IMAGES],
            )
    # Keras 3 exports these as in training unless it is told otherwise, so they draw numbers.
    for name in DRAWING if library is keras else ():
        yield f"{name}-drawing", partial(getattr(L, name), *AUGMENTATIONS[name], seed=1), [IMAGES]


def export_layer(library, make, arrays, folder):
    kinds = ["string" if array.dtype == object else array.dtype.name for array in arrays]
    inputs = [
        library.Input(a.shape[1:], dtype=kind, name=f"x{i}")
        for i, (a, kind) in enumerate(zip(arrays, kinds, strict=True))
    ]
    inputs = inputs[0] if len(inputs) == 1 else tuple(inputs)
    output = make()(inputs)
    if output.dtype == "bfloat16":
        output = keras.ops.cast(output, "float32")
    model = library.Model(inputs, output)
    if library is keras:
        model.export(folder, verbose=False)
    else:
        model.save(folder, save_format="tf")


def export_tables(vocabulary_file, folder):
    """Export the kinds of table that no layer keeps: mutable ones, and the columns of a file."""
    module = tf.Module()
    module.mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [-1.0, -2.0])
    module.mutable.insert(["ant", "cod"], [[1.0, 2.0], [3.0, 4.0]])
    module.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.counts.insert(["bee", "yak"], tf.constant([5, 6], tf.int64))
    lines = tf.lookup.TextFileInitializer(vocabulary_file, tf.string, -2, tf.int64, -1)
    module.buckets = tf.lookup.StaticVocabularyTable(lines, 5)
    tables = {name: getattr(module, name) for name in ("mutable", "counts", "buckets")}
    serve = tf.function(lambda x0: {name: table.lookup(x0) for name, table in tables.items()})
    tf.saved_model.save(
        module, folder, serve.get_concrete_function(tf.TensorSpec([None, 3], tf.string))
    )


def record_answers(folder, arrays):
    model = tf.saved_model.load(folder)
    serve = model.signatures["serving_default"]
    inputs = dict(zip(sorted(serve.structured_input_signature[1]), arrays, strict=True))
    outputs = serve(**{name: tf.constant(array) for name, array in inputs.items()})
    tensors = {f"in/{k}": tf.constant(v) for k, v in inputs.items()} | {
        f"out/{k}": v for k, v in outputs.items()
    }
    stored = {
        k: v.numpy().astype(bytes) if v.dtype == tf.string else v.numpy()
        for k, v in tensors.items()
    }
    np.savez(Path(folder, "answers.npz"), **stored)
    for unused in ("keras_metadata.pb", "fingerprint.pb"):
        Path(folder, unused).unlink(missing_ok=True)


def main(archive):
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "w:xz") as tar:
        words = Path(scratch, "words.txt")
        words.write_text("cod\nant\nélan\n", encoding="utf-8")

        def record(name, export, arrays):
            folder = f"{scratch}/{name}"
            print(name, flush=True)
            try:
                export(folder)
                record_answers(folder, arrays)
            except Exception as error:
                print(f"TensorFlow cannot export and serve {name}: {str(error)[:300]}", flush=True)
            else:
                tar.add(
                    folder,
                    name,
                    filter=lambda info: info.replace(
                        uid=0, gid=0, uname="", gname="", mtime=0, deep=False
                    ),
                )

        record("tables", lambda folder: export_tables(str(words), folder), [WORDS])
        for library in (keras, tf_keras):
            for name, make, arrays in layer_cases(library, str(words)):
                record(
                    f"{library.__name__}-{name}",
                    partial(export_layer, library, make, arrays),
                    arrays,
                )


if __name__ == "__main__":
    main(sys.argv[1])
