"""Made-up output of nvidia-smi, gpustat and DCGM. Every form tells of the same two GPUs."""

import json
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

START = datetime(2026, 3, 17, 23, 59, 57)
START_S = START.replace(tzinfo=timezone.utc).timestamp()
NAME = "NVIDIA A100-SXM4-80GB"
HEADER = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB], power.draw [W]"


class Sample(NamedTuple):
    at: datetime
    index: int
    busy: int
    memory: int
    power: float

    @property
    def stamp(self):
        return f"{self.at:%Y/%m/%d %H:%M:%S.%f}"[:-3]

    @property
    def uuid(self):
        return f"GPU-1234abcd-0000-0000-0000-00000000000{self.index}"

    @property
    def bus(self):
        return f"00000000:{7 + self.index:02X}:00.0"


def sweeps(count=6, first=0, gpus=2, period_s=1.0, shift=0):
    return [
        [
            Sample(
                START + timedelta(seconds=turn * period_s, milliseconds=3 * index),
                index,
                (90 - 60 * index + turn + shift) % 101,
                41_000 - 3000 * index + turn,
                310.25 - 20 * index + turn % 50,
            )
            for index in range(gpus)
        ]
        for turn in range(first, first + count)
    ]


def rows(samples):
    return [sample for sweep in samples for sample in sweep]


def csv(samples, header=HEADER, row="{stamp}, {index}, {name}, {busy} %, {memory} MiB, 81920 MiB, {power:.2f} W"):
    lines = [row.format(**s._asdict(), stamp=s.stamp, uuid=s.uuid, bus=s.bus, name=NAME) for s in rows(samples)]
    return "\n".join([*[header] * bool(header), *lines, ""])


def dmon(samples, names="#Date       Time       ", units="#YYYYMMDD   HH:MM:SS   ", time="{at: %Y%m%d   %H:%M:%S}"):
    header = f"{names} gpu   pwr gtemp mtemp  sm  mem  pviol tviol    fb\n"
    header += f"{units} Idx     W     C     C   %    %      %  bool    MB"
    return csv(samples, header, time + "    {index}   {power:.0f}    61     -  {busy}   12     0     0  {memory}")


def dcgmi(samples):
    header = "#Entity   GPUTL   SMACT   POWER     FBUSD   TOTEC\nID                        W                 mJ"
    return csv(samples, header, "GPU {index}     {busy}      0.500   {power:.3f}   {memory}   123456789012")


def table(samples):
    text = ""
    for sweep in samples:
        text += f"{sweep[0].at.ctime()}\n+{'-' * 77}+\n"
        text += "| NVIDIA-SMI 470.82    Driver Version: 470.82    CUDA Version: 11.4 |\n"
        text += "| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |\n"
        text += "| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |\n"
        for s in sweep:
            text += f"|   {s.index}  NVIDIA A100-SXM...  On   | {s.bus} Off |                    0 |\n"
            text += (
                f"| N/A   61C    P0   {s.power:.0f}W / 400W |  {s.memory}MiB / 81920MiB |    {s.busy}%      Default |\n"
            )
            text += f"|                               |                      |             Disabled |\n+{'-' * 77}+\n"
        text += "| Processes:                                                                  |\n"
        text += "|    1   N/A  N/A      4242      C   python my job.py                 3000MiB |\n"
    return text


def query(samples):
    text = ""
    for sweep in samples:
        text += f"\n=======NVSMI LOG=======\n\nTimestamp    : {sweep[0].at.ctime()}\nAttached GPUs    : {len(sweep)}\n"
        for s in sweep:
            text += (
                f"GPU {s.bus}\n    Product Name : {NAME}\n    GPU UUID : {s.uuid}\n"
                "    Clocks Throttle Reasons\n        Idle : Not Active\n        SW Power Cap : Active\n"
                f"    FB Memory Usage\n        Total : 81920 MiB\n        Used : {s.memory} MiB\n"
                "    BAR1 Memory Usage\n        Total : 256 MiB\n        Used : 2 MiB\n"
                f"    Utilization\n        Gpu : {s.busy} %\n        Memory : N/A\n"
                f"    Power Readings\n        Power Draw : {s.power:.2f} W\n"
                "    Module Power Readings\n        Power Draw : 999.00 W\n\n"
            )
    return text


def xml(samples):
    text = ""
    for sweep in samples:
        text += '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v11.dtd">\n<nvidia_smi_log>\n'
        text += f"<timestamp>{sweep[0].at.ctime()}</timestamp>\n"
        for s in sweep:
            text += (
                f'<gpu id="{s.bus}">\n<product_name>{NAME}</product_name><uuid>{s.uuid}</uuid>\n'
                f"<fb_memory_usage><total>81920 MiB</total><used>{s.memory} MiB</used></fb_memory_usage>\n"
                f"<utilization><gpu_util>{s.busy} %</gpu_util></utilization>\n"
                f"<power_readings><power_draw>{s.power:.2f} W</power_draw></power_readings>\n</gpu>\n"
            )
        text += "</nvidia_smi_log>\n"
    return text


def gpustat(samples, indent=4, host="ada"):
    def gpu(s):
        counters = {"utilization.gpu": s.busy, "memory.used": s.memory, "power.draw": int(s.power), "fan.speed": None}
        processes = [{"pid": 4242, "command": "python", "gpu_memory_usage": 3000}] if s.index else None
        return {"index": s.index, "uuid": s.uuid, "name": NAME, **counters, "processes": processes}

    documents = ({"hostname": host, "query_time": s[0].at.isoformat(), "gpus": [*map(gpu, s)]} for s in samples)
    return "".join(json.dumps(document, indent=indent) + "\n" for document in documents)


def exporter(samples):
    text = ""
    for sweep in samples:
        text += f"{sweep[0].at:%a %b %d %H:%M:%S UTC %Y}\n"
        for metric, field in (("GPU_UTIL", "busy"), ("FB_USED", "memory"), ("POWER_USAGE", "power")):
            text += f"# TYPE DCGM_FI_DEV_{metric} gauge\n"
            for s in sweep:
                labels = f'gpu="{s.index}",UUID="{s.uuid}",modelName="{NAME}",Hostname="ada"'
                text += f"DCGM_FI_DEV_{metric}{{{labels}}} {getattr(s, field)}\n"
    return text
