"""What each version needs, for builds that do not say so themselves. A version past a table's end is unknown."""

from __future__ import annotations

Version = tuple[int, ...]

# The oldest driver branch for each CUDA. From 11 on, any minor version runs on its major's driver.
# Source: docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html, and the CUDA release notes.
_DRIVER_FOR_CUDA = {
    (9, 0): 384,
    (9, 2): 396,
    (10, 0): 410,
    (10, 1): 418,
    (10, 2): 440,
    (11,): 450,
    (12,): 525,
    (13,): 580,
}

# CUDA and cuDNN by TensorFlow 2's minor version. Source: tensorflow.org/install/source, "Tested build configurations".
_TENSORFLOW_BUILDS = {
    range(1, 4): ((10, 1), (7, 6)),
    range(4, 5): ((11, 0), (8, 0)),
    range(5, 12): ((11, 2), (8, 1)),
    range(12, 14): ((11, 8), (8, 6)),
    range(14, 15): ((11, 8), (8, 7)),
    range(15, 16): ((12, 2), (8, 9)),
    range(16, 18): ((12, 3), (8, 9)),
    range(18, 21): ((12, 5), (9, 3)),
    range(22, 23): ((12, 5), (9, 10)),  # from what the wheel's `and-cuda` extra requires
}
# Source: tensorflow.org/install/pip, "Windows Native".
LAST_WINDOWS_TENSORFLOW = (2, 10)
FIRST_AND_CUDA_TENSORFLOW = (2, 14)

# Compute capabilities. Source: the CUDA release notes: 12.8 adds Blackwell, and 12 drops Kepler.
FIRST_BLACKWELL, FIRST_MAXWELL = (10, 0), (5, 0)


def driver_for(cuda: Version) -> int | None:
    return _DRIVER_FOR_CUDA.get(cuda[:2]) or _DRIVER_FOR_CUDA.get(cuda[:1])


def tensorflow_build(release: Version) -> tuple[Version, Version]:
    known = (
        needs
        for minors, needs in _TENSORFLOW_BUILDS.items()
        if len(release) > 1 and release[0] == 2 and release[1] in minors
    )
    return next(known, ((), ()))


def torch_index(driver: Version, capability: Version) -> str:
    """The wheel index that suits a driver and a card. Source: RELEASE.md in PyTorch's repository."""
    if (driver and driver[0] < _DRIVER_FOR_CUDA[(12,)]) or (capability and capability < FIRST_MAXWELL):
        return "cu118"
    if capability < FIRST_BLACKWELL:
        return "cu126"
    return "cu130" if driver and driver[0] >= _DRIVER_FOR_CUDA[(13,)] else "cu128"  # which ends at PyTorch 2.11
