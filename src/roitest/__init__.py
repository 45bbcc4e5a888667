"""Exact p-values for image regions that a neural network selected.

>>> model = roitest.load_model("unet.onnx")
>>> roitest.region_test(model, image, sigma=1.0, select=roitest.Threshold(0.0)).pvalue
"""

import lazy_loader

# The names are those of __init__.pyi. They load on first use, so that the command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
