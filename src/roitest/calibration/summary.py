"""What `calibrate` returns."""

from dataclasses import asdict
from typing import Any

from roitest.calibration.measured import Measured
from roitest.inference.result import plain


class Calibration(Measured):
    """The false positive rate, the power and a verdict. The manual lists the fields."""

    def __repr__(self) -> str:
        return f"Calibration(level={self.level:g}, false_positive_rate={self.false_positive_rate})"

    def plot(self) -> Any:
        """A matplotlib figure: the null p-values against the uniform, and the power if measured."""
        from roitest.calibration.figure import plot_calibration

        return plot_calibration(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        return {"verdict": self.verdict, **plain(asdict(self))}
