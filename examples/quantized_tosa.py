"""Run an int8 network of TOSA operators on every device, and check that all give the same bits.

python examples/quantized_tosa.py [DEVICE ...]
"""

import argparse
import hashlib
import math

import numpy as np

import tensorspan as ts
from tensorspan import tosa

ZERO_POINT = -128  # What stands for 0.0 in the image and after each ReLU.


def requantized(sums: ts.Tensor, scales: np.ndarray, zero_point: int) -> ts.Tensor:
    """int32 sums as int8. Each channel's scale becomes a 31-bit multiplier and a shift."""
    fractions, exponents = np.frexp(scales)
    return tosa.rescale(
        sums,
        multiplier=(fractions * 2**31).astype(np.int32),
        shift=31 - exponents,
        out_type=ts.int8,
        output_zp=zero_point,
        rounding_mode="DOUBLE_ROUND",
        per_channel=True,
    )


def network(images: ts.Tensor, rng: np.random.Generator) -> tuple[ts.Tensor, ts.Tensor]:
    """Each image's int8 scores and best class. The weights are random: no data is needed."""

    def weights(*shape: int) -> np.ndarray:
        return rng.integers(-127, 128, shape, np.int8)

    def scales(channels: int, terms: int) -> np.ndarray:
        return rng.uniform(0.5, 1.5, channels) / (128 * math.sqrt(terms))

    same_size = {"pad": (1, 1, 1, 1), "input_zp": ZERO_POINT}
    bias = rng.integers(-2000, 2000, 8, np.int32)
    # Saturating at the zero point is a ReLU.
    x = tosa.conv2d(images, weights(8, 3, 3, 3), bias, **same_size)
    x = requantized(x, scales(8, 27), ZERO_POINT)
    x = tosa.max_pool2d(x, kernel=(2, 2), stride=(2, 2))
    x = tosa.depthwise_conv2d(x, weights(3, 3, 8, 2), **same_size)
    x = requantized(x, scales(16, 9), ZERO_POINT)
    x = tosa.avg_pool2d(x, kernel=(2, 2), stride=(2, 2), input_zp=ZERO_POINT)

    x = tosa.table(x, np.round(127 * np.tanh(np.linspace(-2, 2, 256))).astype(np.int8))
    batch, *features = x.shape.as_list()
    count = math.prod(features)
    x = tosa.matmul(tosa.reshape(x, [1, batch, count]), weights(1, count, 10))
    scores = tosa.reshape(requantized(x, scales(10, count), 0), [batch, 10])
    return scores, tosa.argmax(scores, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", help="device queries; by default, every device")
    devices = parser.parse_args().devices or [device.name for device in ts.list_devices()]

    rng = np.random.default_rng(0)
    colours = rng.integers(-100, 100, (4, 1, 1, 3), np.int8)
    pixels = colours + rng.integers(-28, 28, (4, 8, 8, 3), np.int8)
    images = ts.placeholder(ts.int8, pixels.shape)
    outputs = network(images, rng)

    digests = set()
    for device in devices:
        with ts.Session(devices=[device], fallback=False) as session:
            scores, classes = session.run(outputs, {images: pixels})
        digest = hashlib.sha256(scores.tobytes() + classes.tobytes()).hexdigest()[:16]
        digests.add(digest)
        print(f"{device:<12} first scores {scores[0]}, digest {digest}")
    if len(digests) > 1:
        raise SystemExit("The devices disagree.")
    print("Every device gives the same bits.")


if __name__ == "__main__":
    main()
