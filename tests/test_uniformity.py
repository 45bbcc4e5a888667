"""Under the null, selective p-values are uniform and naive ones are not."""

import itertools

import pytest
from networks import blob_detector, classifier, noise, small_unet
from scipy.stats import kstest

import roitest


def null_results(proto, count, shape=(8, 8), **options):
    model = roitest.load_model(proto)
    results = (
        roitest.region_test(model, noise(s, shape), sigma=1, **options) for s in itertools.count()
    )
    return list(itertools.islice((r for r in results if r.status != "no_region"), count))


@pytest.mark.parametrize("method", ["exact", "over"])
def test_threshold(method):
    results = null_results(blob_detector("Sigmoid"), 3000, method=method)
    assert all(result.status == "ok" for result in results)
    assert kstest([result.pvalue for result in results], "uniform").pvalue > 0.01
    assert kstest([result.naive_pvalue for result in results], "uniform").pvalue < 1e-50


@pytest.mark.parametrize(
    ("proto", "select"),
    [
        (classifier(3)[0], roitest.MinMaxThreshold(0.7, roitest.ClassActivationMap())),
        (blob_detector(), roitest.TopK(6)),
        (blob_detector(), roitest.MinMaxThreshold(0.7)),
        (small_unet(activation="Tanh"), roitest.Threshold(1.0)),
    ],
    ids=["class activation map", "top k", "min-max", "smooth"],
)
def test_other_selections(proto, select):
    results = null_results(proto, 1000, select=select, method="exact")
    assert all(result.status == "ok" for result in results)
    assert kstest([result.pvalue for result in results], "uniform").pvalue > 0.01
