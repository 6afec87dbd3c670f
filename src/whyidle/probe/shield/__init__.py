"""Keeps a trial of `whyidle tune` from changing what no overlay covers: other folders, remote storage and trackers."""

from __future__ import annotations

import json

from ..imports import Watcher
from . import files, gfile, remote, savers, source, trackers
from .shadow import Tree

tree: Tree


def install(settings: str) -> None:
    global tree
    told = json.loads(settings)
    tree = Tree(told["folder"], told["covered"], told["temporary"])
    watcher = Watcher()  # not the recorder's, which it closes when it is done
    files.install(tree)
    source.install(tree, set(told["replaced"]))
    savers.install(tree, watcher)
    gfile.install(tree, watcher)
    remote.install(tree, watcher)
    trackers.install(tree.folder, watcher)
