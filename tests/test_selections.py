"""Each selection against its plain NumPy form on onnxruntime's tensors, along the whole line."""

import numpy as np
import pytest
from networks import Net, blob_detector, classifier, noise, runtime, small_unet
from oracles import assert_matches_grid, background_line
from scipy import ndimage
from simulation import assert_uniform, exact_lesion_tests, exact_test

import roitest
from roitest import Argmax, Attention, ClassActivationMap, MinMaxThreshold, Output, Threshold, TopK


def check(model, image, select, selection_of, **options):
    """`selection_of` gives the region, or the region and whatever else is conditioned on."""

    def outcome(x):
        chosen = selection_of(x)
        return chosen if isinstance(chosen, tuple) else (chosen,)

    result, observed = (
        exact_test(model, image, sigma=1, select=select, **options),
        outcome(image),
    )
    assert result.status == "ok"
    assert np.array_equal(result.region, observed[0])
    a, b = background_line(image, result.region, mask=options.get("mask"))
    assert_matches_grid(
        result, a, b, lambda x: all(map(np.array_equal, outcome(x), observed)), points=300
    )
    return result


def enlarged(scores, order=1):
    return ndimage.zoom(
        scores.astype(float), 8 / len(scores), order=order, mode="nearest", grid_mode=True
    )


def top(scores, k):
    return scores > np.sort(scores.ravel())[-k - 1]


def scaled(scores):
    return (scores - scores.min()) / np.ptp(scores)


def segmenter(classes, head="Softmax", channels_last=False):
    net = Net((1, 8, 8, 1) if channels_last else (1, 1, 8, 8), seed=4)
    x = net.op("Transpose", "image", perm=[0, 3, 1, 2]) if channels_last else "image"
    logits = net.conv(net.op("Relu", net.conv(x, 1, 8), out="hidden"), 8, classes)
    logits = net.op("Transpose", logits, perm=[0, 2, 3, 1]) if channels_last else logits
    return net.model(net.op(head, logits, axis=3 if channels_last else 1) if head else logits)


@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
@pytest.mark.parametrize("channel", [None, 2])
def test_attention(channel, interpolation):
    run = runtime(small_unet(), "low")

    def scores(x):
        return enlarged(
            run(x)[0].mean(0) if channel is None else run(x)[0, channel],
            int(interpolation == "linear"),
        )

    level = 0.9 * scores(noise(0)).max()
    check(
        small_unet(),
        noise(0),
        Threshold(level, Attention("low", channel, interpolation)),
        lambda x: scores(x) > level,
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("label", [None, 1])
@pytest.mark.parametrize("head", [None, "Softmax"])
def test_class_activation_map(head, label, seed):
    proto, weights = classifier(3, head)
    run = runtime(proto, "features", "logits")

    def selection_of(x):
        features, logits = run(x)
        chosen = logits.argmax() if label is None else label
        return scaled(enlarged(np.tensordot(weights[chosen], features[0], 1))) > 0.7, chosen

    check(proto, noise(seed), MinMaxThreshold(0.7, ClassActivationMap(label)), selection_of)


def test_the_prediction_alone_can_truncate():
    proto, weights = classifier(1, "Sigmoid")
    model, run = roitest.load_model(proto), runtime(proto, "features", "logits")
    narrower = 0
    for seed in range(12):

        def selection_of(x):
            features, logit = run(x)
            scores = np.sign(logit.item()) * np.tensordot(weights[0], features[0], 1)
            return top(enlarged(scores, 0), 4), logit.item() > 0

        label = int(selection_of(noise(seed))[1])
        free = check(model, noise(seed), TopK(4, ClassActivationMap(None, "nearest")), selection_of)
        fixed = exact_test(
            model, noise(seed), sigma=1, select=TopK(4, ClassActivationMap(label, "nearest"))
        )
        narrower += abs(free.pvalue / fixed.pvalue - 1) > 0.01
    assert narrower > 0


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("head", ["Softmax", "LogSoftmax", None])
@pytest.mark.parametrize("classes", [2, 8])
def test_argmax(classes, head, channels_last):
    proto = segmenter(classes, head, channels_last)
    run, image = runtime(proto), noise(1)

    def labels(x):
        return run(x[..., None])[0].argmax(-1) if channels_last else run(x)[0].argmax(0)

    label = int(labels(image)[4, 4])
    exact = check(proto, image, Argmax(label), lambda x: labels(x) == label)
    over = roitest.region_test(proto, image, sigma=1, select=Argmax(label), method="over")
    assert np.array_equal(over.region, exact.region)
    if classes == 2:
        check(proto, image, None if head else Argmax(), lambda x: labels(x) > 0)
    else:
        check(proto, image, Argmax([label, 7]), lambda x: np.isin(labels(x), [label, 7]))


@pytest.mark.parametrize("classes", [2, 3])
def test_one_class_by_probability(classes):
    run = runtime(segmenter(classes))
    check(
        segmenter(classes),
        noise(1),
        Threshold(0.6, Output(channel=1)),
        lambda x: run(x)[0, 1] > 0.6,
    )


def test_a_softmax_over_space_is_not_taken_for_one_over_classes():
    net = Net((1, 1, 8, 2), seed=2)
    proto = net.model(net.op("Softmax", net.conv("image", 1, 2), axis=3))
    check(proto, noise(0, (8, 2)), Argmax(1), lambda x: runtime(proto)(x)[0].argmax(0) == 1)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_and_min_max(seed, masked):
    proto, mask = small_unet(seed), noise(7) > (-0.5 if masked else -9)
    run, options = runtime(proto), {"mask": mask} if masked else {}

    def within(rule):
        def selection_of(x):
            region = np.zeros((8, 8), bool)
            region[mask] = rule(run(x)[0, 0][mask])
            return region

        return selection_of

    check(proto, noise(seed), TopK(7), within(lambda s: top(s, 7)), **options)
    check(
        proto,
        noise(seed),
        roitest.TopShare(0.2),
        within(lambda s: top(s, round(0.2 * s.size))),
        **options,
    )
    check(proto, noise(seed), MinMaxThreshold(0.6), within(lambda s: scaled(s) > 0.6), **options)


@pytest.mark.parametrize("seed", range(4))
def test_copies_across_the_cut_are_left_out(seed):
    net = Net(seed=seed)
    proto = net.model(net.upsample(net.conv(net.pool("image"), 1, 1)))
    run = runtime(proto)
    assert check(proto, noise(seed), TopK(10), lambda x: top(run(x)[0, 0], 10)).region_size == 8


def test_any_other_tie_across_the_cut_is_held_fixed():
    net = Net()
    proto = net.model(net.op("Relu", net.conv("image", 1, 1)))
    run = runtime(proto)

    def selection_of(x):
        return top(run(x)[0, 0], 60), run(x) == 0

    assert check(proto, noise(0), TopK(60), selection_of).region_size < 50


@pytest.mark.parametrize("pooling", ["by axis", "flattened"])
def test_other_ways_to_write_global_pooling(pooling):
    net = Net((1, 1, 8, 8))
    x, weights = net.op("Relu", net.conv("image", 1, 4), out="features"), net.weights(2, 4)
    x = (
        net.op("ReduceMean", x, axes=[3])
        if pooling == "by axis"
        else net.op("Reshape", x, [1, 4, -1])
    )
    proto = net.model(
        net.op("Gemm", net.op("Flatten", net.op("ReduceMean", x, axes=[2])), weights, transB=1)
    )
    run = runtime(proto, "features")
    check(
        proto,
        noise(0),
        TopK(7, ClassActivationMap(1)),
        lambda x: top(np.tensordot(weights[1], run(x)[0], 1), 7),
    )


@pytest.mark.parametrize("class_tokens", [0, 1])
def test_patch_tokens_are_laid_out_on_their_grid(class_tokens):
    net = Net((1, 1, 8, 8))  # 16 tokens of 16 channels could pass for a map of 16 × 16
    patches = net.conv("image", 1, 16, size=2, strides=[2, 2], pads=[0] * 4, out="patches")
    tokens = net.op("Transpose", net.op("Reshape", patches, [1, 16, 16]), perm=[0, 2, 1])
    proto = net.model(
        net.op(
            "Relu", net.op("Concat", np.ones((1, class_tokens, 16)), tokens, axis=1), out="tokens"
        )
    )
    run = runtime(proto, "patches")
    check(
        proto,
        noise(0),
        TopK(9, Attention("tokens")),
        lambda x: top(enlarged(run(x)[0].clip(0).mean(0)), 9),
    )


def test_a_channel_last_image_of_one_row_is_not_transposed():
    net = Net((1, "h", "w", 1))
    proto = net.model(net.conv(net.op("Transpose", "image", perm=[0, 3, 1, 2]), 1, 1))
    for shape in ((1, 1, 12, 1), (1, 12, 1), (1, 12, 1, 1)):
        np.testing.assert_allclose(
            roitest.load_model(proto)(noise(0, shape)), runtime(proto)(noise(0, shape)), atol=1e-5
        )


def test_a_lesion_alone_is_compared_with_the_other_class_only():
    net, image = Net(), 0.3 * noise(0)
    proto = net.model(
        net.op("Conv", "image", np.reshape([0.0, 1, -1], (3, 1, 1, 1)), [0, -1.2, -1.2])
    )
    image[:2, :2], image[6:, 6], image[4, :3] = 2, 3, -2
    options = {
        "select": Argmax(np.array([1])),
        "contrast": roitest.OtherClass(2),
        "correction": "none",
    }
    found = exact_lesion_tests(proto, image, sigma=1, condition_on="lesion", **options)
    assert [lesion.statistic for lesion in found.lesions] == pytest.approx([4, 5])


def test_ties_are_found_in_whole_numbers_far_from_zero():
    net = Net()
    model, select = (
        roitest.load_model(net.model(net.op("Identity", "image"))),
        Threshold(30003, Output().box(3)),
    )
    images = ((30000 + 10 * noise(seed, (16, 16))).round() for seed in range(60))
    assert min(exact_test(model, image, sigma=10, select=select).pvalue for image in images) > 1e-4


@pytest.mark.parametrize("kind", ["absolute", "squared"])
def test_smoothed_anomaly_maps_of_a_scaled_colour_image(kind):
    net = Net((1, 3, 8, 8))
    proto = net.model(net.conv(net.op("Relu", net.conv("image", 3, 4)), 4, 3))
    mean, std, run = np.array([0.1, 0.2, 0.3]), np.array([2.0, 1.0, 0.5]), runtime(proto)

    def scores(x):
        x = (x - mean[:, None, None]) / std[:, None, None]
        error = np.abs(run(x)[0] - x) ** (1 if kind == "absolute" else 2)
        return ndimage.uniform_filter(ndimage.gaussian_filter(error.mean(0), 0.8), 2)

    image = noise(0, (3, 8, 8))
    level = float(np.quantile(scores(image), 0.85))
    model = roitest.load_model(proto, scaling=roitest.FixedScaling(mean, std))
    select = Threshold(level, roitest.ReconstructionError(kind).gaussian(0.8).box(2))
    result = check(model, image, select, lambda x: scores(x) > level)
    channels_last = exact_test(model, np.moveaxis(image, 0, -1), sigma=1, select=select)
    assert channels_last.pvalue == result.pvalue


@pytest.mark.parametrize(
    ("scaling", "by_hand"),
    [
        (roitest.ZScoreScaling(), lambda x: (x - x.mean()) / x.std()),
        (roitest.MinMaxScaling(), scaled),
    ],
)
def test_scaling_by_the_image_is_conditioned_on(scaling, by_hand):
    run, model = runtime(blob_detector()), roitest.load_model(blob_detector(), scaling=scaling)
    image = 50 + noise(3)
    level = float(np.quantile(run(by_hand(image)), 0.8))
    check(model, image, Threshold(level), lambda x: run(by_hand(x))[0, 0] > level)


def test_other_inputs_are_held_fixed_and_outputs_are_chosen():
    net = Net()
    net.inputs["gain"] = (1,)
    scores = net.op("Mul", net.conv("image", 1, 1), "gain", out="scores")
    size, labels = net.op("ReduceMean", scores, out="size"), net.op("Floor", scores, out="labels")
    proto, fixed = net.model(size, scores, labels), {"fixed_inputs": {"gain": -2.0}}
    with pytest.raises(roitest.OptionError, match="fixed_inputs"):
        roitest.load_model(proto)
    with pytest.raises(roitest.UnsupportedModelError, match="Floor"):
        roitest.load_model(proto, strict=True, **fixed)
    with pytest.raises(roitest.OptionError, match="Did you mean 'scores'"):
        roitest.load_model(proto, output="score", **fixed)
    plain = roitest.load_model(proto, output="conv0")
    cut, both = (
        roitest.load_model(proto, output="scores", **fixed),
        roitest.load_model(net.model(size, scores), **fixed),
    )
    for model in (cut, both):
        check(model, noise(0), Threshold(1.0), lambda x: -2 * plain(x)[0, 0] > 1)
    with pytest.raises(roitest.OptionError, match="Name one"):
        exact_test(
            roitest.load_model(net.model("conv0", scores), **fixed),
            noise(0),
            sigma=1,
            select=Threshold(0),
        )


def test_a_model_that_ends_in_its_own_threshold():
    net = Net()
    proto = net.model(net.op("Cast", net.op("Greater", net.conv("image", 1, 1), 1.0), to=1))
    check(proto, noise(0), Threshold(0.5), lambda x: runtime(proto)(x)[0, 0] > 0.5)


def test_linear_pieces_replace_hidden_curves_and_report_the_shift():
    proto, image = small_unet(activation="Sigmoid"), noise(0)
    with pytest.raises(roitest.OptionError, match="no meaning"):
        roitest.region_test(proto, image, sigma=1, select=TopK(5), method="over")
    models = [roitest.load_model(proto, pieces=k) for k in (3, 10, 40)]
    shifts = [model.output_shift(image) for model in models]
    assert shifts[0] > 3 * shifts[1] > 9 * shifts[2] > 0
    assert shifts[1] == pytest.approx(
        np.abs(models[1](image) - runtime(proto)(image)).max(), abs=1e-5
    )
    over = roitest.region_test(models[1], image, sigma=1, select=TopK(5), method="over")
    assert f"{shifts[1]:.3g}" in over.notes[0]
    check(models[1], image, TopK(5), lambda x: top(models[1](x)[0, 0], 5))
    assert roitest.load_model(blob_detector("Sigmoid"), pieces=3).output_shift(image) == 0


def test_where_the_model_is_undefined_the_line_stays_undecided():
    net = Net((1, 1, 2, 2))
    proto, image = (
        net.model(net.op("Add", net.op("Sqrt", "image"), "image")),
        np.array([[3, 1.0], [0.9, 1.1]]),
    )
    result = exact_test(proto, image, sigma=2, select=Threshold(3.0))
    # The background reaches zero at z = 5.6, where the true set ends.
    assert result.truncation[-1, 1] == pytest.approx(5.6, abs=1e-3)
    assert result.status == "incomplete"
    assert result.pvalue_bounds[0] < result.pvalue < 1


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (Threshold(0), "3 channels"),
        (Threshold(0, Output(channel=3)), "no channel 3"),
        (Argmax(5), "no class 5"),
        (Argmax([0, 1, 2]), "rival"),
        (Threshold(0, Attention("hiden")), "Did you mean 'hidden'"),
        (Threshold(0, ClassActivationMap()), "no pooling"),
        (Threshold(0, roitest.ReconstructionError()), "no reconstruction"),
    ],
)
def test_a_selection_that_does_not_fit_says_why(select, message):
    with pytest.raises(roitest.OptionError, match=message):
        exact_test(segmenter(3), noise(0), sigma=1, select=select)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Threshold(np.nan),
        lambda: TopK(0),
        lambda: TopK(2.5),
        lambda: roitest.TopShare(5),
        lambda: MinMaxThreshold(1),
        lambda: Output().gaussian(0),
    ],
)
def test_bad_values(make):
    with pytest.raises(roitest.OptionError):
        make()


@pytest.mark.parametrize("select", [Threshold(105.5), MinMaxThreshold(0.6), TopK(80)])
def test_rounded_scores_do_not_pass_for_evidence(select):
    net = Net()
    model, images = (
        roitest.load_model(net.model(net.op("Identity", "image"))),
        100 + 10 * noise(0, (200, 16, 16)),
    )
    dither = np.random.default_rng(1).random(images.shape) - 0.5

    def pvalues(batch):
        return np.array([exact_test(model, x, sigma=10, select=select).pvalue for x in batch])

    assert_uniform(pvalues(images.round()))
    assert 0.01 < (pvalues(images.round() + dither) < 0.05).mean() < 0.1


def test_scores_that_upsampling_repeats_are_no_tie():
    net = Net()
    proto = net.model(net.conv(net.upsample(net.conv(net.pool("image"), 1, 2)), 2, 1, size=1))
    image = (30 * noise(0, (16, 16))).round()
    result = exact_test(proto, image, sigma=30, select=MinMaxThreshold(0.5))
    assert (result.notes, result.pvalue < 1) == ((), True)


@pytest.mark.parametrize("class_tokens", [0, 1])
def test_an_attention_matrix_gives_its_class_tokens_row_or_nothing(class_tokens):
    net = Net((1, 1, 8, 8))
    patches = net.op(
        "Reshape", net.conv("image", 1, 4, size=2, strides=[2, 2], pads=[0] * 4), [1, 2, 2, 16]
    )
    keys = net.op("Concat", np.ones((1, 2, 2, class_tokens)), patches, axis=3)
    proto = net.model(
        net.op(
            "Softmax",
            net.op("MatMul", net.op("Transpose", keys, perm=[0, 1, 3, 2]), keys),
            out="attention",
        )
    )
    run, select = runtime(proto), TopK(9, Attention("attention"))
    if class_tokens:
        check(
            proto,
            noise(0),
            select,
            lambda x: top(enlarged(run(x)[0, :, 0, 1:].mean(0).reshape(4, 4)), 9),
        )
    else:
        with pytest.raises(roitest.OptionError, match="not a map"):
            exact_test(proto, noise(0), sigma=1, select=select)


def test_a_keras_signal_of_many_channels():
    net = Net((1, 32, 6))
    x = net.op("Transpose", net.op("Unsqueeze", "image", [1]), perm=[0, 3, 1, 2])
    proto = net.model(
        net.op("Transpose", net.op("Squeeze", net.conv(x, 6, 1), [2]), perm=[0, 2, 1])
    )
    result = exact_test(proto, noise(0, (32, 6)), sigma=1, select=Threshold(0.5))
    assert np.array_equal(result.region, runtime(proto)(noise(0, (32, 6)))[0, :, 0] > 0.5)


def test_part_of_a_softmax_implies_no_selection():
    net = Net()
    proto = net.model(
        net.op("Slice", net.op("Softmax", net.conv("image", 1, 3), axis=1), [1], [3], [1])
    )
    with pytest.raises(roitest.OptionError, match="whole softmax"):
        exact_test(proto, noise(0), sigma=1)
