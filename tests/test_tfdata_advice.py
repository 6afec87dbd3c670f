from types import SimpleNamespace

import pytest

from whyidle.model.recording import PipelineStage
from whyidle.rules.feeds import tfdata

ROW, IMAGE = 256, 224 * 224 * 3 * 4


@pytest.mark.parametrize(
    ("ops", "bytes_in", "bytes_out", "element_us", "batch_first"),
    [
        (["Abs", "ConcatV2"], ROW, ROW, 60, True),
        (["ParseExampleV2"], None, None, 60, True),
        (["Abs", "ConcatV2"], ROW, ROW, 900, False),
        (["Tile", "MatMul"], ROW, ROW, 150, False),
        (["DepthwiseConv2dNative"], ROW, ROW, 150, False),
        (["RealDiv"], IMAGE, IMAGE, 70, False),
        (["ResizeBilinear"], ROW, IMAGE, 70, False),
        (["Mean"], IMAGE, ROW, 70, False),
    ],
)
def test_batching_first_is_advised_only_where_the_calls_are_the_cost(ops, bytes_in, bytes_out, element_us, batch_first):
    mapped = PipelineStage("Map", ops=ops, element_bytes=bytes_out)
    stages = [PipelineStage("TensorSlice", element_bytes=bytes_in), mapped, PipelineStage("Batch", batch_size=32)]
    supply = SimpleNamespace(step_ns=32 * element_us * 1000, batches=1)
    assert tfdata._is_cheap_per_element(supply, mapped, stages) is batch_first
