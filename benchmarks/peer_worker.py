"""Times si4onnx on one model and image. It runs in si4onnx's own environment."""

import json
import statistics
import sys
import time
from typing import Any

import numpy as np
import onnx
import si4onnx
import torch

torch.set_num_threads(1)
_interpolate = torch.nn.functional.interpolate


def interpolate(*arguments: Any, **keywords: Any) -> Any:
    """si4onnx passes `align_corners` with nearest upsampling, which PyTorch refuses."""
    return _interpolate(*arguments, **keywords | {"align_corners": None})


def main() -> None:
    torch.nn.functional.interpolate = interpolate
    model = si4onnx.load(onnx.load(sys.argv[1]), si4onnx.BackMeanDiff(threshold=0.0))
    pixels = np.load(sys.argv[2])
    image = torch.tensor(pixels.reshape(1, 1, *pixels.shape[-2:]), dtype=torch.float64)
    over = model.inference(image, var=1.0, inference_mode="over_conditioning")  # warms it up too
    times: list[float] = []
    while sum(times) < 1:
        start = time.process_time()
        result = model.inference(image, var=1.0)
        times.append(time.process_time() - start)
    print(
        json.dumps(
            {
                "seconds": statistics.median(times),
                "steps": result.search_count,
                "piece": over.truncated_intervals[0],
                "pvalue": result.p_value,
            }
        )
    )


if __name__ == "__main__":
    main()
