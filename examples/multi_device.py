"""Compute Aⁿ + Bⁿ on one device, and then with each power on a device of its own.

python examples/multi_device.py [FIRST SECOND] [--size 1024] [--power 8]
"""

import argparse
import time

import numpy as np

import tensorspan as ts


def timed_sum(matrices: np.ndarray, devices: list[str], power: int) -> np.ndarray:
    with ts.Session(graph=ts.Graph()) as session:
        feeds, powers = {}, []
        for name, matrix, device in zip("AB", matrices, devices, strict=True):
            with ts.device(device), ts.name_scope(name):
                product = factor = ts.placeholder(ts.float32, matrix.shape)
                for _ in range(power - 1):
                    product @= factor
            feeds[factor] = session.put(matrix, device)
            powers.append(product)
        with ts.device(devices[0]):
            total = ts.add(*powers, name="total")

        session.run(total, feeds)  # The first run builds the kernels.
        start = time.perf_counter()
        result = session.run(total, feeds)
        print(f"On {' and '.join(dict.fromkeys(devices))}: {time.perf_counter() - start:.4f} s")
        print(session.explain(total, feeds), end="\n\n")
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", help="two queries; by default, the best two devices")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--power", type=int, default=8)
    options = parser.parse_args()
    first, second, *_ = options.devices + [device.name for device in ts.list_devices()]

    shape = (2, options.size, options.size)
    matrices = np.random.default_rng(0).normal(0, options.size**-0.5, shape).astype(np.float32)
    alone = timed_sum(matrices, [first, first], options.power)
    together = timed_sum(matrices, [first, second], options.power)
    print(f"The largest difference between the two results is {abs(alone - together).max():.1e}")


if __name__ == "__main__":
    main()
