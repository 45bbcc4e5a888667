"""Tests the attention rollout of an ImageNet vision transformer, in a photograph of any size.

    pip install ".[torch]" transformers
    python examples/vit_rollout.py photo.jpg --plot result.png

The resize, the crop and the added noise are those of `resnet18_cam.py`.
"""

from resnet18_cam import ResizeAndCrop, parser_for, report
from torch import nn
from transformers import ViTForImageClassification

import roitest


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    transformer = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    network = nn.Sequential(ResizeAndCrop(), transformer)
    model = roitest.load_model(network, scaling=roitest.FixedScaling(mean=0.5, std=0.5))
    report(model, roitest.AttentionRollout(), arguments)


if __name__ == "__main__":
    main()
