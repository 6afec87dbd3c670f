"""Lightning: a small CNN on images in an .npz archive, which unpacks the whole array whenever it is indexed.

whyidle run examples/lightning_archive.py [--fixed]
"""

import argparse
import os
import tempfile

import lightning as L
import numpy as np
import torch
from torch import nn


class Images(torch.utils.data.Dataset):
    def __init__(self, path, unpack_once):
        self.archive = dict(np.load(path)) if unpack_once else np.load(path)

    def __len__(self):
        return len(self.archive["labels"])

    def __getitem__(self, index):
        image = self.archive["images"][index]
        return torch.from_numpy(image) / 255, self.archive["labels"][index]


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        blocks = [
            nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2))
            for before, after in ((3, 32), (32, 64), (64, 128))
        ]
        self.net = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.net(images), labels)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    fixed = parser.parse_args().fixed

    L.seed_everything(0)
    with tempfile.TemporaryDirectory() as folder:
        pixels = np.random.randint(256, size=(3200, 3, 32, 32), dtype=np.uint8)
        np.savez_compressed(f"{folder}/train.npz", images=pixels, labels=np.random.randint(10, size=len(pixels)))
        loader = torch.utils.data.DataLoader(Images(f"{folder}/train.npz", fixed), batch_size=16, shuffle=True)
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        trainer = L.Trainer(max_steps=20, devices=1, num_nodes=nodes, logger=False, enable_checkpointing=False)
        trainer.fit(Classifier(), loader)
