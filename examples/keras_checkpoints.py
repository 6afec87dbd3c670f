"""Keras: MobileNet, with a checkpoint that was meant for every fifth epoch. `save_freq` counts batches.

whyidle run examples/keras_checkpoints.py [--fixed]
"""

import argparse
import tempfile

import keras
import numpy as np

BATCH, STEPS_PER_EPOCH = 16, 10

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
fixed = parser.parse_args().fixed

keras.utils.set_random_seed(0)
images = np.random.rand(BATCH * STEPS_PER_EPOCH, 64, 64, 3).astype("float32")
labels = np.random.randint(10, size=len(images))

model = keras.applications.MobileNet((64, 64, 3), alpha=0.25, weights=None, classes=10)
model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")

with tempfile.TemporaryDirectory() as folder:
    every = 5 * STEPS_PER_EPOCH if fixed else 5
    checkpoint = keras.callbacks.ModelCheckpoint(f"{folder}/model.keras", save_freq=every)
    model.fit(images, labels, batch_size=BATCH, epochs=5, callbacks=[checkpoint], verbose=2)
