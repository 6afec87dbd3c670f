"""What `whyidle.optimize` gains, against the usual advice: python benchmarks/optimize.py [--rounds N] [CASE...]"""

import argparse
import hashlib
import os
import statistics
import sys
import tempfile
import time

import numpy as np

import whyidle

CORES = len(os.sched_getaffinity(0))
EPOCHS = 2
LEAST = 0.9  # of the better of the other two, which leaves room for noise


def wait(value):
    time.sleep(0.002)
    return value


def tf_records(by_hand, folder):
    import tensorflow as tf

    for shard in range(8):
        with tf.io.TFRecordWriter(f"{folder}/{shard}.tfrecord") as writer:
            for row in np.random.default_rng(shard).normal(size=(200, 256)):
                writer.write(row.astype("float32").tobytes())
    calls = tf.data.AUTOTUNE if by_hand else None
    files = tf.data.Dataset.list_files(f"{folder}/*.tfrecord", seed=0)
    dataset = files.interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=calls)
    dataset = dataset.map(
        lambda record: tf.io.decode_raw(tf.numpy_function(wait, [record], tf.string), "float32"), calls
    )
    return dataset.batch(16).prefetch(calls) if by_hand else dataset.batch(16)


def tf_images(by_hand, _):
    import tensorflow as tf

    def decode(image):
        return tf.image.resize(tf.io.decode_jpeg(image, channels=3), (32, 32), antialias=True)

    pixels = np.random.default_rng(0).integers(256, size=(16, 384, 384, 3), dtype="uint8")
    calls = tf.data.AUTOTUNE if by_hand else None
    dataset = tf.data.Dataset.from_tensor_slices([tf.io.encode_jpeg(image) for image in pixels] * 50)
    dataset = dataset.map(decode, calls).shuffle(64, seed=0).batch(16)
    return dataset.prefetch(calls) if by_hand else dataset


class Samples:
    def __init__(self, load, count):
        self.load, self.count = load, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.float32(self.load(index))


def loader(load, count, workers):
    import torch

    torch.manual_seed(0)
    return torch.utils.data.DataLoader(Samples(load, count), 16, shuffle=True, num_workers=workers)


CASES = {
    "torch-waits": lambda by_hand, _: loader(wait, 3200, max(CORES, 4) * by_hand),
    "torch-computes": lambda by_hand, _: loader(lambda index: sum(range(index, index + 80_000)), 1600, CORES * by_hand),
    "torch-fast": lambda by_hand, _: loader(float, 200_000, CORES * by_hand),
    "tf-waits": tf_records,
    "tf-computes": tf_images,
}


def drain(pipeline):
    digest, began = hashlib.sha256(), time.perf_counter()
    for _ in range(EPOCHS):
        for batch in pipeline:
            digest.update(batch.numpy().tobytes())
    return time.perf_counter() - began, digest.digest()


def compare(name, rounds):
    by_hand, optimized, is_same = [], [], True
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            given_s, expected = drain(CASES[name](False, folder))
            by_hand.append(given_s / drain(CASES[name](True, folder))[0])
            optimized_s, digest = drain(whyidle.optimize(CASES[name](False, folder)))
        optimized.append(given_s / optimized_s)
        is_same &= digest == expected
    usual, ours = statistics.median(by_hand), statistics.median(optimized)
    advice = "AUTOTUNE" if name.startswith("tf") else "hand-set workers"
    print(f"{name}: as is 1×, {advice} {usual:.2f}×, optimized {ours:.2f}×, {'same' if is_same else 'OTHER'} elements")
    return is_same and ours >= LEAST * max(usual, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    missed = [name for name in options.names or CASES if not compare(name, options.rounds)]
    print(f"Targets (same elements, ≥ {LEAST:.0%} of the best):", f"MISSED: {', '.join(missed)}" if missed else "met")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
