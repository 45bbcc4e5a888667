"""The methods, by the names that users give."""

from roitest.inference.methods.against_controls import AgainstControls
from roitest.inference.methods.base import Method
from roitest.inference.methods.conditional import Connected, Exact, OverConditioned
from roitest.inference.methods.hybrid import Hybrid
from roitest.inference.methods.simultaneous import Simultaneous
from roitest.inference.methods.split import Split

METHODS: dict[str, Method] = {
    "hybrid": Hybrid(),
    "exact": Exact(),
    "connected": Connected(),
    "simultaneous": Simultaneous(),
    "split": Split(),
    "over": OverConditioned(),
    "controls": AgainstControls(),
}
