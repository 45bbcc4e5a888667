"""The methods, by the names that users give."""

from roitest.inference.methods.base import Method
from roitest.inference.methods.conditional import OverConditioned, Searched
from roitest.inference.methods.split import Split

METHODS: dict[str, Method] = {
    "exact": Searched(connected=False),
    "connected": Searched(connected=True),
    "over": OverConditioned(),
    "split": Split(),
}
