"""Every architecture through both exporters: onnxruntime's forward pass, and Z against a grid."""

import io

import numpy as np
import onnx
import pytest
import torch
from networks import noise, runtime
from oracles import assert_matches_grid, background_line
from torch import nn
from zoo import Wired, around, conv, seeded_zoo

import roitest

pytestmark = pytest.mark.filterwarnings("ignore")
ZOO = seeded_zoo()


def export(module, shape, exporter, **options):
    example = (torch.randn(1, *shape),)
    if exporter == "dynamo":
        return torch.onnx.export(module, example, dynamo=True, verbose=False, **options).model_proto
    file = io.BytesIO()
    torch.onnx.export(module, example, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def check(proto, entry):
    image, model, run = noise(1, entry.shape), roitest.load_model(proto), runtime(proto)
    np.testing.assert_allclose(model.engine_pass(image), run(image), atol=2e-5, rtol=1e-4)

    def scores(x):
        output = run(x)[0]
        return np.abs(output - x)[0] if entry.scores == "error" else output[-1]

    levels = np.sort(scores(image).ravel())[-image[0].size // 3 : -3]
    widest = np.diff(levels).argmax()
    threshold = float(levels[widest] + levels[widest + 1]) / 2
    maps = {
        "first": roitest.Output(),
        "softmax": roitest.Output(channel=len(run(image)[0]) - 1),
        "error": roitest.ReconstructionError(),
    }
    result = roitest.region_test(
        model,
        image,
        sigma=1,
        select=roitest.Threshold(threshold, maps[entry.scores]),
        method="exact",
    )
    assert result.status == "ok"
    assert np.array_equal(result.region, scores(image) > threshold)
    a, b = background_line(image, result.region)
    assert_matches_grid(
        result, a, b, lambda x: np.array_equal(scores(x) > threshold, result.region), points=400
    )


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ZOO)
def test_architecture(name, exporter):
    check(export(ZOO[name].module, ZOO[name].shape, exporter), ZOO[name])


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 15, 18])
def test_older_opsets(opset):
    for name in (
        "unet",
        "softmax_head",
        "reflect_padding",
        "projection_shortcut" if opset > 8 else "leaky_before_padded_pool",
        "unet_instance_norm",
    ):
        check(
            export(ZOO[name].module, ZOO[name].shape, "torchscript", opset_version=opset), ZOO[name]
        )


def test_the_newest_opset_that_pytorch_writes():
    entry = ZOO["vision_transformer"]
    proto = export(entry.module, entry.shape, "dynamo", opset_version=23)
    assert "Attention" in {node.op_type for node in proto.graph.node}
    check(proto, entry)


def test_sizes_are_bound_from_the_image():
    module = around(
        Wired(
            lambda x: nn.functional.interpolate(
                nn.functional.max_pool2d(x, 2), size=x.shape[2:], mode="bilinear"
            )
        )
    )
    proto = export(
        module, (1, 8, 8), "torchscript", input_names=["x"], dynamic_axes={"x": [0, 2, 3]}
    )
    model = roitest.load_model(proto)
    for shape in ((8, 8), (11, 6)):
        np.testing.assert_allclose(
            model.engine_pass(noise(0, shape)), runtime(proto)(noise(0, shape)), atol=1e-5
        )


def test_a_module_passed_directly():
    module = nn.Sequential(
        conv(1, 4), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(), conv(4, 1)
    )
    model, image = roitest.load_model(module), noise(0)
    assert module.training
    batch = torch.tensor(image[None, None]).float()
    with torch.no_grad():
        expected, inner = module.eval()(batch).numpy(), module[:2](batch).numpy()[0].mean(axis=0)
    np.testing.assert_allclose(model(image), expected, atol=1e-5)
    result = roitest.region_test(
        model, image, sigma=1, select=roitest.TopK(9, roitest.Attention("1")), method="exact"
    )
    assert result.status == "ok"
    assert np.array_equal(result.region, inner > np.sort(inner.ravel())[-10])


def test_a_module_that_branches_on_the_image_runs_but_cannot_be_proven():
    module, image = Wired(lambda x, f: f(x) if x.mean() > 0 else -f(x), conv(1, 1)), noise(0)
    model = roitest.load_model(module)
    for x in (image + 1, image - 1):
        expected = module(torch.tensor(x[None, None]).float()).detach().numpy()
        assert np.array_equal(model(x), expected)
    with pytest.raises(roitest.ModelError, match="needs no export"):
        roitest.region_test(model, image, sigma=1, select=roitest.TopK(9), method="exact")


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_a_variational_autoencoder_gets_one_draw(exporter):
    def wiring(x, mean, spread, decode):
        centre = mean(x)
        return decode(centre + torch.exp(spread(x) / 2) * torch.randn_like(centre))

    proto = export(Wired(wiring, conv(1, 2), conv(1, 2), conv(2, 1)).eval(), (1, 8, 8), exporter)
    image, select = noise(0), roitest.TopK(6, roitest.ReconstructionError("squared"))
    first, again, other = (roitest.load_model(proto, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first(image), again(image))
    assert np.abs(first(image) - other(image)).max() > 0.1

    def region_of(x):
        error = (first(x)[0, 0] - x) ** 2
        return error > np.sort(error.ravel())[-7]

    result = roitest.region_test(first, image, sigma=1, select=select, method="exact")
    a, b = background_line(image, result.region)
    assert_matches_grid(result, a, b, lambda x: np.array_equal(region_of(x), result.region))


def test_a_channel_last_module_with_a_second_input():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = conv(1, 1)

        def forward(self, x, gain):
            return gain * self.conv(x.permute(0, 3, 1, 2))

    module, image = Scaled(), noise(0, (6, 8))
    model = roitest.load_model(module, input_shape=(1, None, None, 1), fixed_inputs={"gain": 2.0})
    expected = module(torch.tensor(image[None, ..., None]).float(), 2.0).detach().numpy()
    np.testing.assert_allclose(model(image), expected, atol=1e-5)
