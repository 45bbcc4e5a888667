"""PyTorch modules as people have them: run as they are, and exported for the engine."""

import copy
import os
import runpy
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.networks import nets
from networks import Net, noise, runtime
from torch import nn
from torch.nn.utils import parametrizations, prune
from zoo import Wired, conv

import roitest
from roitest import Attention, Output, TopK
from roitest.frontend import network as network_module
from roitest.frontend.modules import runner as runner_module
from roitest.frontend.sources import Needs

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def plain(module, image, rank=2, **inputs):
    batch = torch.tensor(image, dtype=torch.float32)[(None,) * (rank + 2 - image.ndim)]
    with torch.no_grad():
        return module.eval()(batch, **inputs).numpy()


def small():
    return nn.Sequential(conv(1, 3), nn.ReLU(inplace=True), conv(3, 1))


def region(model, image, select=None):
    return roitest.naive_test(model, image, sigma=1, select=select).region


def proven_region(model, image, select):
    options = {"method": "exact", "time_limit": 0}
    return roitest.region_test(model, image, sigma=1, select=select, **options).region


def top(scores, k=9):
    return scores > np.sort(scores.ravel())[-k - 1]


def monai_net(name, rank):
    sizes = {"channels": (2, 4), "strides": (2,)}
    steps = {"kernel_size": [3] * 3, "strides": [1, 2, 2], "upsample_kernel_size": [2, 2]}
    tokens = {"feature_size": 2, "hidden_size": 8, "mlp_dim": 8, "num_heads": 2}
    return {
        "UNet": lambda: nets.UNet(rank, 2, 2, num_res_units=1, **sizes),
        "AttentionUnet": lambda: nets.AttentionUnet(rank, 2, 2, **sizes),
        "DynUNet": lambda: nets.DynUNet(
            rank, 2, 2, filters=[2, 2, 2], deep_supervision=True, **steps
        ),
        "SegResNet": lambda: nets.SegResNet(rank, 8, 2, 2, blocks_down=(1, 1), blocks_up=(1,)),
        "UNETR": lambda: nets.UNETR(2, 2, (32, 16, 16)[:rank], spatial_dims=rank, **tokens),
    }[name]()


def monai_case(name, rank):
    module = monai_net(name, rank)
    image = noise(0, (2, *((32, 16, 16) if name == "UNETR" else (8, 8, 8))[:rank]))
    return module, image, plain(copy.deepcopy(module), image, rank)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("name", ["UNet", "AttentionUnet", "DynUNet", "SegResNet", "UNETR"])
def test_monai(name, rank):
    module, image, expected = monai_case(name, rank)
    model = roitest.load_model(module)
    assert np.array_equal(model(image), expected)
    assert np.array_equal(region(model, image, roitest.Argmax()), expected[0].argmax(0) == 1)


@pytest.mark.parametrize(("name", "rank"), [("UNet", 3), ("DynUNet", 2)])
def test_monai_in_the_engine(name, rank):
    module, image, expected = monai_case(name, rank)
    found = proven_region(module, image, TopK(9, Output(channel=1)))
    assert np.array_equal(found, top(expected[0, 1]))


def reparametrised():
    """Every way to derive a weight, in one module."""
    layers = [conv(1, 2), *(conv(2, 2) for _ in range(3)), conv(2, 1)]
    prune.l1_unstructured(layers[0], "weight", 0.4)
    nn.utils.weight_norm(layers[1])
    nn.utils.spectral_norm(layers[2])
    parametrizations.weight_norm(layers[3])
    parametrizations.spectral_norm(layers[4])
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    "make",
    [
        reparametrised,
        lambda: torch.jit.script(small()),
        lambda: torch.jit.trace(small(), torch.zeros(1, 1, 8, 8)),
    ],
    ids=["derived weights", "scripted", "traced"],
)
def test_modules_that_cannot_simply_be_copied(make):
    module, image = make(), noise(0)
    model = roitest.load_model(module)
    expected = plain(module, image)
    for each in (model, cloudpickle.loads(cloudpickle.dumps(model))):
        np.testing.assert_allclose(each(image), expected, atol=1e-6)
    assert np.array_equal(proven_region(model, image, TopK(9)), top(expected[0, 0]))


def test_a_quantized_module_travels_to_workers():
    steps = torch.ao.quantization
    module = nn.Sequential(steps.QuantStub(), *small(), steps.DeQuantStub()).eval()
    module.qconfig = steps.get_default_qconfig()
    steps.prepare(module, inplace=True)(torch.randn(4, 1, 8, 8))
    steps.convert(module, inplace=True)
    model = roitest.load_model(module, input_shape=(1, 1, 8, 8))
    sent = cloudpickle.loads(cloudpickle.dumps(model))
    assert np.array_equal(sent(noise(0)), plain(module, noise(0)))
    assert sent.digest() == model.digest()


def test_the_users_module_is_left_alone_and_the_model_keeps_its_weights():
    module = nn.Sequential(conv(1, 2), nn.BatchNorm2d(2), nn.Dropout(), conv(2, 1))
    before, image, generator = copy.deepcopy(module), noise(0), torch.get_rng_state()
    model = roitest.load_model(module)
    region(model, image, TopK(9, Attention("1")))
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(layer.training and not layer._forward_hooks for layer in module.modules())
    assert all(weight.requires_grad for weight in module.parameters())
    assert all(map(torch.equal, module.state_dict().values(), before.state_dict().values()))
    nn.init.zeros_(module[0].weight)
    assert np.array_equal(model(image), plain(before, image))


def test_a_layer_named_output_and_a_shape_with_zeros():
    module = nn.Sequential()
    for name, layer in {"output": conv(1, 1), "relu": nn.ReLU(True), "last": conv(1, 1)}.items():
        module.add_module(name, layer)
    model, image = roitest.load_model(module, input_shape=(1, 1, 0, 0)), noise(0, (6, 8))
    inner = plain(module.output, image)
    assert np.array_equal(model(image, "output"), inner)
    assert np.array_equal(roitest.load_model(module, output="output")(image), inner)
    assert np.array_equal(
        proven_region(model, image, TopK(9, Attention("output"))), top(inner[0, 0])
    )


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda y: (y.mean(), y), None),
        (lambda y: [y, -y], "output.0"),
        (lambda y: {"aux": -y, "out": {"logits": y}, "loss": None}, "out.logits"),
        (MetaTensor, None),
    ],
)
def test_results_in_containers(wrap, name):
    layer, image = conv(1, 1), noise(0)
    model = roitest.load_model(Wired(lambda x, f: wrap(f(x).sigmoid()), layer), output=name)
    found = region(model, image, None if name or wrap is MetaTensor else roitest.Threshold(0.5))
    assert np.array_equal(found, plain(layer, image)[0, 0] > 0)


def test_only_a_last_sigmoid_or_whole_softmax_implies_a_selection():
    layer, image = conv(1, 3), noise(0)
    for module in (
        Wired(lambda x, f: f(x).softmax(1), layer),
        torch.jit.script(nn.Sequential(layer, nn.LogSoftmax(1))),
    ):
        assert np.array_equal(region(module, image), plain(layer, image)[0].argmax(0) > 0)
    for wiring in (lambda x, f: f(x).softmax(1)[:, 1:], lambda x, f: f(x.sigmoid())):
        with pytest.raises(roitest.OptionError, match="say how to select"):
            region(Wired(wiring, layer), image)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_scaling_in_the_modules_own_type(dtype):
    module, image = small().to(dtype), 30000 + noise(0)
    model = roitest.load_model(module, scaling=roitest.ZScoreScaling())
    scaled = torch.tensor((image - image.mean()) / image.std())[None, None].to(dtype)
    np.testing.assert_allclose(model(image), module(scaled).detach().double(), atol=1e-9)


def test_random_layers_get_one_draw_and_pieces_go_by_the_export():
    module, image = Wired(lambda x, f: f(x + torch.randn_like(x)), conv(1, 1)), noise(0)
    first, other = (roitest.load_model(module, seed=seed) for seed in (0, 1))
    assert np.array_equal(first(image), first(image))
    assert np.abs(first(image) - other(image)).max() > 0.1
    curved = nn.Sequential(conv(1, 2), nn.Tanh(), conv(2, 1))
    model = roitest.load_model(curved, pieces=3)
    shift = np.abs(model(image) - plain(curved, image)).max()
    assert 0.01 < shift == pytest.approx(model.output_shift(image), abs=1e-5)


@pytest.mark.parametrize(
    ("middle", "largest"),
    [
        (nn.InstanceNorm2d(2), 4),
        (nn.BatchNorm2d(2, track_running_stats=False), 1),
        (Wired(lambda x: x / x.std()), 1),
        (Wired(lambda x: x.view(1, 2, 8, 8)), 1),
    ],
)
def test_batches_only_where_mates_change_nothing(middle, largest, monkeypatch):
    monkeypatch.setattr(runner_module, "batch_size_for", lambda *_: 4)  # as on an accelerator
    module, images, sizes = (
        nn.Sequential(conv(1, 2), middle, conv(2, 1)),
        noise(0, (6, 1, 8, 8)),
        [],
    )
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    runner = roitest.load_model(module).runner(images[0], Needs())
    alone = runner.run(images[5], runner.outputs)
    sizes.clear()
    results = runner.run_many(list(images), runner.outputs)
    assert set(sizes) == {largest}
    assert np.array_equal(results[5], alone)
    for image, (result,) in zip(images, results, strict=True):
        np.testing.assert_allclose(result, plain(module, image), atol=1e-5)


DIGESTS = """
import sys, torch, roitest
from einops.layers.torch import Rearrange
from zoo import Wired, conv

if len(sys.argv) > 1:  # another history
    conv(1, 1).register_forward_hook(print)
    torch.jit.script(torch.nn.Sequential(conv(2, 2, 5)))

def helper(x):
    return x * 2

class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.tags = conv(1, 1), {"a", "b", "c"}
        self.split = Rearrange("b h (qkv l d) -> qkv b l h d", qkv=3, l=2)
        self.layer.register_forward_hook(lambda *_: None)

    def forward(self, x):
        return helper(self.layer(x))

torch.manual_seed(0)
for module in (Own(), Wired(lambda x, f: f(x), conv(1, 1)), torch.jit.script(conv(1, 1))):
    model = roitest.load_model(module)
    model([[1.0, 2.0], [3.0, 4.0]])
    print(model.identity()["sha256"])
pool = torch.nn.AdaptiveAvgPool2d(1)
select = roitest.TopK(3, roitest.ClassActivationMap())
classifier = torch.nn.Sequential(conv(1, 2), pool, conv(2, 2, 1))
assert roitest.region_test(classifier, torch.randn(4, 4), sigma=1, select=select).status == "ok"
assert not {"numba", "onnxscript", "roitest.engine.evaluator"} & sys.modules.keys()
"""


def test_the_digest_is_the_same_in_every_process(tmp_path):
    (tmp_path / "digests.py").write_text(DIGESTS)
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    first, second = (
        subprocess.check_output(
            [sys.executable, tmp_path / "digests.py", *more], env=os.environ | {"PYTHONPATH": path}
        )
        for more in ([], ["again"])
    )
    assert first == second
    assert len(set(first.split())) == 3


def test_the_digest_follows_weights_structure_code_and_options():
    layer, other = conv(1, 1), conv(1, 1)
    strided = copy.deepcopy(layer)
    strided.stride = (2, 2)

    def times(factor):
        return Wired(lambda x, f: factor * f(x), layer)

    modules = [layer, other, strided, times(2), times(3), Wired(lambda x, f: 2 + f(x), layer)]
    modules += [torch.jit.script(each) for each in (layer, other, strided)]
    models = [*map(roitest.load_model, modules), roitest.load_model(layer, seed=1)]
    digests = [model.identity()["sha256"] for model in models]
    assert len(set(digests)) == len(models)
    assert roitest.load_model(times(2)).identity()["sha256"] == digests[3]


def test_a_cohort_takes_a_module(tmp_path):
    module, select = small(), TopK(9)
    for seed in range(2):
        np.save(tmp_path / f"{seed}.npy", noise(seed))
    options = {"sigma": 1, "select": select, "method": "split"}
    cohort = roitest.cohort_test(module, tmp_path, workers=1, **options)
    expected = [roitest.region_test(module, noise(seed), **options).pvalue for seed in range(2)]
    assert [row["pvalue"] for row in cohort.rows] == expected


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: roitest.load_model(small().to("meta")), "meta device"),
        (lambda: roitest.load_model(small(), input_shape=(1, 1, -4, 0)), "whole numbers"),
        (lambda: roitest.load_model(nn.LazyConv2d(1, 1)), "no weights"),
        (lambda: roitest.load_model(small(), seed=-1), "whole number"),
        (lambda: roitest.load_model(small())(noise(0), "conv"), "no layer or output"),
        (lambda: roitest.load_model(torch.jit.script(small()))(noise(0), "1"), "TorchScript"),
        (lambda: roitest.load_model(Wired(lambda x, f: x, small()))(noise(0), "layers.0"), "never"),
        (lambda: roitest.load_model(Wired(lambda x, f: "a", small()))(noise(0)), "no tensor"),
        (lambda: roitest.load_model(monai_net("DynUNet", 2))(noise(0, (2, 7, 7))), "divisible"),
    ],
)
def test_what_cannot_work_says_why(attempt, message):
    with pytest.raises(roitest.RoitestError, match=message):
        attempt()


def test_a_model_that_the_engine_refuses_loads_and_runs():
    net, image = Net(), noise(0)
    proto = net.model(net.op("Sin", net.conv("image", 1, 1)))
    model = roitest.load_model(proto)
    assert np.array_equal(model(image), runtime(proto)(image))
    with pytest.raises(roitest.UnsupportedModelError, match="Sin"):
        proven_region(model, image, TopK(9))


def test_random_nodes_keep_their_draw_in_one_session(monkeypatch):
    net, image = Net(), noise(0)
    model = roitest.load_model(
        net.model(net.op("Add", "image", net.op("RandomNormalLike", "image")))
    )
    runner = model.runner(image, Needs())
    proven, (first,) = model(image), runner.run(image[None], runner.outputs)
    monkeypatch.setattr(network_module, "open_session", None)
    assert np.array_equal(runner.run(image[None], runner.outputs)[0], first)
    np.testing.assert_allclose(first, proven, atol=1e-6)
    assert np.std(first - image) > 0.5


def test_threads_change_no_result(monkeypatch):
    net, image = Net(), noise(0, (1, 96, 96))
    x = net.op("Relu", net.conv(net.conv("image", 1, 48), 48, 48))
    proto = net.model(net.conv(net.op("Sub", x, net.op("ReduceMean", x)), 48, 1))
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(network_module, "allowed_threads", lambda count=threads: count)
        runner = roitest.load_model(proto).runner(image, Needs())
        options = runner.session(runner.outputs, image.shape).get_session_options()
        assert options.intra_op_num_threads == threads
        results.append(runner.run(image, runner.outputs))
    assert np.array_equal(*results)


def test_the_monai_example():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "monai_pipeline.py"))
    result = example["main"](side=16, steps=40)
    assert 70 < result.region_size < 200  # the lesion has about 137 voxels
    assert result.pvalue < 0.01
