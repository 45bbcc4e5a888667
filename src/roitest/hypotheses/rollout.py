"""Attention rollout: how much of each patch reaches a transformer's class token."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from roitest.errors import OptionError
from roitest.frontend.layered import LayeredRunner
from roitest.frontend.sources import Runner
from roitest.hypotheses.maps import ScoreMap, Scores
from roitest.hypotheses.placement import Interpolation, token_grid
from roitest.hypotheses.scorers import Layers


@dataclass(frozen=True)
class AttentionRollout(ScoreMap):
    """The class token's row in the product of all the layers' attention, at the image's size.

    Each layer's matrix is the mean of its heads, averaged with the identity for the residual
    connection. Without a class token, the rows of all the tokens are averaged.

    References:
        Abnar and Zuidema, "Quantifying attention flow in transformers", ACL 2020.
    """

    interpolation: Interpolation = "linear"

    def describe(self) -> str:
        return "its attention rollout"

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        if not isinstance(runner, LayeredRunner):
            raise _refusal("only a model shows its layers")
        matrices = runner.remembered("attention", runner.structure.attention_matrices)
        if not matrices:
            raise _refusal(
                "it shows no softmax of a product of tokens. If it is an ONNX model with fused "
                "Attention nodes, export it with an opset before 23"
            )
        return tuple(matrices)

    def build(self, layers: Layers) -> Scores:
        names = self.tensors(layers.runner)
        sizes = {length for name in names for length in layers.tensors[name].shape[-2:]}
        if len(sizes) > 1:
            raise _refusal(f"its matrices have the sizes {sorted(sizes)}")
        count = sizes.pop()
        tokens = token_grid(layers, names[0])
        if tokens is None:
            raise _refusal("its tokens are not the patches of the whole image, as in a window")
        grid, has_class_token = tokens
        row = np.eye(1, count) if has_class_token else np.full((1, count), 1 / count)
        for name in reversed(names):
            attention = layers.tensors[name].reshape((-1, count, count)).mean(axis=0)
            row = ((attention * row.reshape((count, 1))).sum(axis=0) + row.reshape((count,))) * 0.5
        return Scores(grid.to_image_size(row[grid.cells], self.interpolation))


def _refusal(reason: str) -> OptionError:
    return OptionError(
        "Attention rollout needs a transformer whose layers all attend over the same tokens, but "
        f"{reason}. Use `GradCAM`, or `Attention` (--attention) on one of the model's tensors."
    )
