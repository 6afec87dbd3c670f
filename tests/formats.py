"""Writes small xplane and Nsight files of one job: ten steps, each a 6 ms wait for data and then a 4 ms kernel."""

import sqlite3
from contextlib import closing

STEPS = range(10)


def _varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _message(*fields):
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(content)) + content
    return encoded


def _plane(number, name, lines):
    """`lines` maps a line's name to its events: (name, start in µs, length in µs, stats)."""
    events = [event for line in lines.values() for event in line]
    names = {name: n for n, name in enumerate(dict.fromkeys(event[0] for event in events), 1)}
    stats = {name: n for n, name in enumerate(dict.fromkeys(key for event in events for key in event[3]), 1)}

    def event(name, start_us, length_us, values):
        own = [
            (4, _message((1, stats[key]), (5 if isinstance(value, str) else 4, value))) for key, value in values.items()
        ]
        return _message((1, names[name]), (2, start_us * 10**6), (3, length_us * 10**6), *own)

    def table(field, ids):
        return [(field, _message((1, n), (2, _message((1, n), (2, name))))) for name, n in ids.items()]

    encoded = [
        (3, _message((1, n), (2, line), (3, 1000), *((4, event(*each)) for each in own)))
        for n, (line, own) in enumerate(lines.items(), 1)
    ]
    return _message((1, number), (2, name), *encoded, *table(4, names), *table(5, stats))


def write_xplane(path, idle_gpus=0):
    host, kernels = [], []
    for step in STEPS:
        start, link = step * 10_020, {"correlation_id": step + 1}
        host += [
            ("train", start, 10_020, {"step_num": step}),
            ("ExecutorState::Process", start, 6010, {}),
            ("IteratorGetNextOp::DoCompute", start, 6000, {}),
            ("Iterator::Root::Batch", start, 6000, {}),
            ("Iterator::Root::Batch::Map", start + 100, 5800, {}),
            ("Iterator::Root::Batch::Map::TFRecord", start + 100, 200, {}),
            ("gemm", start + 6000, 10, link),
        ]
        kernels.append(("gemm", start + 6015, 4000, link))
    planes = [
        _plane(1, "/host:CPU", {"python": host}),
        _plane(2, "/device:GPU:0", {"Stream #7": kernels, "XLA Ops": kernels}),
    ]
    planes += [_plane(3 + n, f"/device:GPU:{1 + n}", {}) for n in range(idle_gpus)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_message(*((1, plane) for plane in planes)))
    return path


def write_nsys(path, whole=False):
    """With `whole`, also copies and the GPU's description."""
    process = 77 << 24
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("""
            CREATE TABLE StringIds(id, value);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(
                start, end, globalPid, correlationId, deviceId, streamId, demangledName
            );
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId);
            CREATE TABLE NVTX_EVENTS(start, end, globalTid, text);
            INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel_v7000');
        """)
        for step in STEPS:
            ns = step * 10_020_000
            ranges = [
                (ns, ns + 10_020_000, process + 1, f"step {step}"),
                (ns, ns + 6_000_000, process + 1, "data_loading"),
            ]
            database.executemany("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?)", ranges)
            launch = ns + 6_000_000, ns + 6_010_000, process + 1, step + 1
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, 2)", launch)
            kernel = ns + 6_015_000, ns + 10_015_000, process, step + 1
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, ?, 0, 7, 1)", kernel)
        if whole:
            database.executescript("""
                CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS SELECT start - 900000 AS start, start AS end, globalPid,
                    correlationId, deviceId, streamId, 1000000 AS bytes, 1 AS copyKind, 0 AS srcKind, 2 AS dstKind
                    FROM CUPTI_ACTIVITY_KIND_KERNEL;
                CREATE TABLE TARGET_INFO_GPU AS
                    SELECT 3 AS id, 'Tesla T4' AS name, 1 << 34 AS totalMemory, 7 AS computeMajor, 5 AS computeMinor;
                CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 3 AS gpuId, 0 AS cudaId, 77 AS pid;
            """)
    return path
