"""Grad-CAM, rollout and the places of inner maps, against autograd, NumPy and a moved spot."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from monai.networks import nets
from networks import classifier, noise
from oracles import assert_matches_grid, background_line
from torch import nn
from torch.nn import functional as F
from typer.testing import CliRunner
from zoo import Wired, conv, seeded_zoo

import roitest
from roitest import Attention, AttentionRollout, ClassActivationMap, GradCAM, TopK
from roitest.cli.main import app
from roitest.hypotheses.scorers import Scorer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def scores_of(source, image, score_map):
    model = source if isinstance(source, roitest.Model) else roitest.load_model(source)
    scorer = Scorer(model.runner(image, score_map.needs), model.input.fit(image))
    settled = score_map.settle(scorer)
    found = scorer.evaluate(None, settled.tensors(scorer.runner), lambda x: settled.build(x)[:1])
    return found.values.reshape(scorer.space)


def batch(image):
    return torch.tensor(image, dtype=torch.float32)[None, None]


def enlarged(scores, shape):
    return F.interpolate(scores.detach().double()[None, None], shape, mode="bilinear")[0, 0].numpy()


def exported(module, image):
    file = io.BytesIO()
    torch.onnx.export(module.eval(), (batch(image),), file, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def convolutional(*head):
    features = conv(1, 4, stride=2), nn.ReLU(inplace=True), conv(4, 6, stride=2), nn.ReLU(True)
    return nn.Sequential(*features, *head).eval()


def pooled(classes):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, classes)


def grad_cam(module, split, image, label):
    features = module[:split](batch(image))
    logits = module[split:](features.clone())[0]
    logits = torch.cat([-logits, logits]) if len(logits) == 1 else logits
    (slopes,) = torch.autograd.grad(logits[logits.argmax() if label is None else label], features)
    return enlarged((slopes.mean((2, 3), keepdim=True) * features).sum(1)[0], image.shape)


@pytest.mark.parametrize("label", [None, 0, 1])
@pytest.mark.parametrize(("classes", "ending"), [(3, None), (3, nn.Softmax(1)), (1, nn.Sigmoid())])
def test_grad_cam_through_any_head(classes, ending, label):
    head = nn.MaxPool2d(2), nn.Flatten(), nn.Linear(24, 5), nn.GELU(), nn.Linear(5, classes)
    module, image = convolutional(*head), noise(0, (16, 16))
    model = roitest.load_model(nn.Sequential(*module, *[ending] * bool(ending)))
    for layer, split in (("0", 1), ("2", 3), (None, 4)):
        expected = grad_cam(module, split, image, label)
        with torch.inference_mode():
            found = scores_of(model, image, GradCAM(layer, label, rectified=False))
        np.testing.assert_allclose(found, expected, atol=1e-7)
        assert np.abs(expected).max() > 1e-4


@pytest.mark.parametrize("form", ["module", "functional", "scripted", "onnx"])
def test_maps_of_a_linear_head(form):
    module, image = convolutional(*pooled(3)), noise(0, (16, 16))
    source = {
        "module": lambda: module,
        "functional": lambda: Wired(
            lambda x, f, g: g(f(x).relu().mean(3).mean(2)).softmax(1), module[:3], module[6]
        ),
        "scripted": lambda: torch.jit.script(module),
        "onnx": lambda: exported(Wired(lambda x, f: f(x + 0 * x.floor()), module), image),
    }[form]()
    features = module[:4](batch(image))[0]
    cam = torch.tensordot(module[6].weight[module(batch(image)).argmax()], features, 1)
    for score_map, expected in ((ClassActivationMap(), cam), (GradCAM(), cam.relu() / 16)):
        found = scores_of(source, image, score_map)
        np.testing.assert_allclose(found, enlarged(expected, image.shape), atol=1e-6)


def test_the_engine_takes_grad_cam_only_where_its_weights_are_constant():
    module, image = convolutional(*pooled(3)), noise(0, (16, 16))
    options = {"sigma": 1, "method": "exact"}
    first, second = (
        roitest.region_test(exported(module, image), image, select=TopK(9, each), **options)
        for each in (GradCAM(), ClassActivationMap(rectified=True))
    )
    assert first.pvalue == pytest.approx(second.pvalue, rel=1e-3)
    with pytest.raises(roitest.OptionError, match="no gradients"):
        roitest.region_test(module, image, select=TopK(9, GradCAM("1")), **options)


@pytest.mark.parametrize("bend", [nn.ReLU(), nn.LeakyReLU(0.9), nn.Tanh(), nn.Hardtanh(-50, 50)])
def test_a_bent_head_has_no_class_activation_map(bend):
    module, image = convolutional(*pooled(4), bend, nn.Linear(4, 2)), noise(0)
    for source in (module, exported(module, image)):
        with pytest.raises(roitest.OptionError, match="not linear"):
            scores_of(source, image, ClassActivationMap())


class Transformer(nn.Module):
    def __init__(self, class_tokens):
        super().__init__()
        self.embed, self.head = nn.Conv2d(1, 8, 4, 4), nn.Linear(8, 2)
        self.token = nn.Parameter(torch.randn(1, class_tokens, 8))
        layers = (nn.TransformerEncoderLayer(8, 2, 8, batch_first=True) for _ in range(2))
        self.blocks = nn.Sequential(*layers)

    def tokens(self, x):
        return torch.cat([self.token, 3 * self.embed(x).flatten(2).transpose(1, 2)], 1)

    def forward(self, x):
        return self.head(self.blocks(self.tokens(x))[:, 0])


@pytest.mark.parametrize("class_tokens", [0, 1, 2])
def test_rollout(class_tokens):
    module, image = Transformer(class_tokens).eval(), noise(0, (8, 12))
    x, product = module.tokens(batch(image)), torch.eye(6 + class_tokens)
    for block in module.blocks:
        attention = block.self_attn(x, x, x)[1][0]
        x, product = block(x), (attention + torch.eye(len(attention))) / 2 @ product
    row = product[0] if class_tokens else product.mean(0)
    expected = enlarged(row[class_tokens:].reshape(2, 3), image.shape)
    proto = exported(module, image)
    for source in (module, proto):
        np.testing.assert_allclose(
            scores_of(source, image, AttentionRollout()), expected, atol=1e-6
        )
    level = float(expected.min() + 0.61 * np.ptp(expected))
    select = roitest.Threshold(level, AttentionRollout())
    result = roitest.region_test(proto, image, sigma=1, select=select, method="exact", time_limit=0)
    assert np.array_equal(result.region, expected > level)


def test_grad_cam_on_tokens():
    module, image = Transformer(1).eval(), noise(0, (8, 12))
    tokens = module.blocks[0](module.tokens(batch(image)))
    (slopes,) = torch.autograd.grad(module.head(module.blocks[1](tokens)[:, 0])[0, 1], tokens)
    expected = enlarged((tokens[0, 1:] @ slopes[0, 1:].mean(0)).reshape(2, 3), image.shape)
    found = scores_of(module, image, GradCAM("blocks.0", 1, rectified=False))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def blur(x, size=3, **options):
    return F.conv2d(x, torch.ones(1, 1, size, size) / size**2, **options)


MOVES = {
    "crop": lambda x: x[..., 8:56, 8:56],
    "uneven crop": lambda x: x[..., 4:36, 16:],
    "pad": lambda x: F.pad(x, (20, 0, 6, 30)),
    "reflect": lambda x: F.pad(x, (8, 8, 8, 8), mode="reflect"),
    "crop by padding": lambda x: F.pad(x, (-12, 0, -4, -20)),
    "valid convolutions": lambda x: blur(blur(blur(x, 5), 5), dilation=2),
    "flip": lambda x: x.flip(2),
    "transpose": lambda x: x.transpose(2, 3),
    "quarter turn": lambda x: x.flip(3).permute(0, 1, 3, 2),
    "roll": lambda x: x.roll((21, -9), (2, 3)),
    "resize and crop": lambda x: F.interpolate(x, (96, 80), mode="bilinear")[..., 8:72, 8:72],
    "crop and resize": lambda x: F.interpolate(x[..., :32, 16:48], (64, 64), mode="bilinear"),
    "crop and normalise": lambda x: F.instance_norm(x[..., 8:56, 8:56]),
    "crop and enlarge": lambda x: F.conv_transpose2d(
        x[..., 4:44, :48], torch.ones(1, 1, 2, 2), stride=2
    ),
    "shuffle": lambda x: F.pixel_shuffle(F.avg_pool2d(x[..., 8:, :56], 2).repeat(1, 4, 1, 1), 2),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_map_peaks_on_the_spot_that_caused_it(move):
    rows, columns = np.indices((64, 64))
    image = np.exp(-((rows - 13) ** 2 + (columns - 37) ** 2) / 18)
    linear = nn.Linear(1, 1)
    nn.init.ones_(linear.weight)
    module = Wired(
        lambda x, last, head: head(last(F.avg_pool2d(MOVES[move](x), 2)).mean((2, 3))),
        nn.ReLU(),
        linear,
    )
    proto = exported(module, image)
    relu = [node.output[0] for node in proto.graph.node if node.op_type == "Relu"][-1]
    cases = [(module, GradCAM(label=1)), (module, Attention("layers.0")), (proto, Attention(relu))]
    for model, score_map in [*cases, (proto, ClassActivationMap(1))]:
        source = roitest.load_model(model, input_shape=(1, 1, 64, 64))
        scores = scores_of(source, image, score_map)
        peak = scores > 0.6 * scores.max()
        assert np.hypot(rows[peak].mean() - 13, columns[peak].mean() - 37) < 0.6
    proven = roitest.region_test(
        proto,
        image,
        sigma=1,
        select=roitest.Threshold(0.6 * scores.max(), ClassActivationMap(1)),
        method="exact",
        time_limit=0,
    )
    assert np.array_equal(proven.region, peak)


def test_what_was_cropped_away_is_never_selected():
    module, image = (
        Wired(lambda x, f: f(x[..., 4:12, 4:12]), nn.Conv2d(1, 1, 2, 2)),
        noise(0, (16, 16)),
    )
    scores = scores_of(module, image, Attention("layers.0"))
    inner = module(batch(image))[0, 0]
    expected = np.pad(enlarged(inner, (8, 8)), 4, constant_values=inner.min().item())
    np.testing.assert_allclose(scores, expected, atol=1e-7)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x - x.flip(3),
        lambda x: F.grid_sample(
            x, F.affine_grid(torch.tensor([[[0.7, 0.7, 0], [-0.7, 0.7, 0]]]), [1, 1, 8, 8])
        ),
        lambda x: (x.flatten(1) @ torch.ones(64, 64)).reshape(1, 1, 8, 8),
        lambda x: x.flatten(2).sort().values.reshape(1, 1, 8, 8),
    ],
    ids=["mirror difference", "warp", "dense", "sort"],
)
def test_a_tensor_without_places_is_refused(move):
    module = Wired(lambda x, f: f(move(x)), conv(1, 2))
    with pytest.raises(roitest.OptionError, match="not a map"):
        scores_of(module, noise(0), Attention("layers.0"))


@pytest.mark.parametrize("rule", [roitest.MinMaxThreshold(0.7), TopK(12)])
def test_the_engine_proves_the_selection_of_a_cropped_map(rule):
    module, image = (
        Wired(lambda x, f: f(x[..., 2:10, 4:].flip(2)), conv(1, 2, stride=2)),
        noise(0, (12, 12)),
    )

    def region_of(x):
        inner = module(batch(x))[0].mean(0).flip(0)
        scores = np.pad(
            enlarged(inner, (8, 8)), ((2, 2), (4, 0)), constant_values=inner.min().item()
        )
        if isinstance(rule, TopK):
            return scores > np.sort(scores.ravel())[-13] + 1e-12
        return scores > scores.min() + 0.7 * np.ptp(scores)

    proto = exported(module, image)
    select = replace(rule, of=Attention(proto.graph.output[0].name))
    result = roitest.region_test(proto, image, sigma=1, select=select, method="exact")
    assert np.array_equal(result.region, region_of(image))
    a, b = background_line(image, result.region)
    assert_matches_grid(
        result, a, b, lambda x: np.array_equal(region_of(x), result.region), points=200
    )


def ordinary_networks():
    zoo = seeded_zoo()
    names = ["unet", "unet_group_norm", "projection_shortcut", "convnext", "squeeze_excite"]
    names += ["spatial_gate", "pyramid_pooling", "replicate_and_circular", "pixel_shuffle"]
    names += ["grouped_transposed", "average_pools", "ceil_mode", "einsum_attention", "mobilenet"]
    yield from ((zoo[name].module, (8, 8)) for name in names)
    resnet = nets.ResNet("basic", [1] * 4, [2] * 4, 2, 1, conv1_t_stride=2)
    yield from ((resnet, shape) for shape in ((64, 64), (100, 75)))
    yield nets.UNet(2, 1, 1, (2, 2, 2, 2), (2, 2, 2), num_res_units=1), (16, 24)
    yield nets.BasicUNet(2, 1, 1, (2,) * 6), (37, 50)
    yield nn.Sequential(*[nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(1, 1, 3, 2)], conv(1, 1)), (9, 12)


def test_ordinary_networks_are_simply_resized():
    for module, shape in ordinary_networks():
        model, image = roitest.load_model(module), noise(0, shape)
        layers = [name for name, x in module.named_modules() if isinstance(x, nn.Conv2d)]
        for layer in layers:
            inner = torch.tensor(model(image, layer))[0].mean(0)
            if inner.numel() > 1:
                found = scores_of(model, image, Attention(layer))
                np.testing.assert_allclose(found, enlarged(inner, shape), atol=1e-9, err_msg=layer)


def test_a_class_activation_map_needs_no_engine(tmp_path):
    onnx.save(classifier(3)[0], tmp_path / "model.onnx")
    script = """
import sys, numpy, roitest
from roitest.hypotheses.scorers import Scorer
image, select = numpy.eye(8), roitest.TopK(9, roitest.ClassActivationMap())
runner = roitest.load_model(sys.argv[1]).runner(image, select.map.needs)
assert select.select(Scorer(runner, image[None]), None).region.any()
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)


def test_the_command_line(tmp_path):
    image = noise(0, (8, 12))
    np.save(tmp_path / "scan.npy", image)
    for module, option, score_map in (
        (convolutional(*pooled(3)), ["--grad-cam", "--class", "1"], GradCAM(label=1)),
        (Transformer(1), ["--rollout"], AttentionRollout()),
    ):
        onnx.save(exported(module, image), path := tmp_path / "model.onnx")
        options = ["--sigma", "1", "--top-k", "20", "--method", "split", "--json", *option]
        done = CliRunner().invoke(app, ["test", str(path), str(tmp_path / "scan.npy"), *options])
        select = TopK(20, score_map)
        expected = roitest.region_test(path, image, sigma=1, select=select, method="split")
        assert repr(expected.statistic) in done.stdout


def test_the_default_layer_is_the_innermost_that_gives_the_pooled_features():
    module = convolutional(*pooled(4), nn.Tanh(), nn.Linear(4, 2))
    backbone = Wired(lambda x, f: (y := f(x), y.flatten(2).mean(2)), module[:4])
    whole, image = Wired(lambda x, f, g: g(f(x)[1]), backbone, module[6:]), noise(0, (16, 16))
    found = scores_of(whole, image, GradCAM(rectified=False))
    np.testing.assert_allclose(found, grad_cam(module, 4, image, None), atol=1e-7)


def test_monais_attention_which_is_an_einsum():
    options = {"classification": True, "spatial_dims": 2, "save_attn": True}
    module, image = nets.ViT(1, (8, 8), (2, 2), 8, 8, 1, 2, **options).eval(), noise(0)
    nn.init.normal_(module.cls_token)
    model = roitest.load_model(module)
    module(batch(image))
    row = enlarged(module.blocks[0].attn.att_mat[0, :, 0, 1:].mean(0).reshape(4, 4), (8, 8))
    found = scores_of(model, image, Attention("blocks.0.attn.drop_weights"))
    np.testing.assert_allclose(found, row, atol=1e-7)
    np.testing.assert_allclose(scores_of(model, image, AttentionRollout()), row / 2, atol=1e-7)
