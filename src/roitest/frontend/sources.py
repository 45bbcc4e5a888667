"""What marks the region. A source turns an image into scores, and knows nothing of any test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats
from roitest.frontend.images import ImageInput

Ending = Literal["sigmoid", "softmax", "region"]


class Wiring:
    """What is known of how tensors were made. This one knows nothing."""

    def ending(self, name: str) -> Ending | None:
        """What an output's last step implies about its values."""
        return None

    def channel_axis(self, name: str) -> int | None:
        return None

    def pairs_tokens(self, name: str) -> bool:
        return False


class Runner(ABC):
    """Plain forward passes of a source, on images of one shape."""

    image: ImageInput
    outputs: list[str]
    scaled_input: str
    """The tensor that holds the image after any declared scaling."""
    structure: Wiring
    batch_size = 1
    """How many images `run_many` should get at once."""

    def ending(self) -> Ending | None:
        """That of all the outputs."""
        endings = {self.structure.ending(name) for name in self.outputs}
        return endings.pop() if len(endings) == 1 else None

    @abstractmethod
    def tensor_named(self, name: str) -> str:
        """The tensor that a user means by this name."""

    @abstractmethod
    def run(self, image: Floats, names: Sequence[str]) -> list[Array]:
        """The values of these tensors, for a channels × space image."""

    def run_many(self, images: Sequence[Floats], names: Sequence[str]) -> list[list[Array]]:
        """As `run` for each image."""
        return [self.run(image, names) for image in images]


class Needs(NamedTuple):
    """What a score map asks of a source."""

    tensors: tuple[str, ...] = ()
    """As the user named them: they may be layers of a PyTorch module."""
    channels: bool = False
    """It reads the output's channels, so the output has some."""


class Source(ABC):
    input: ImageInput | None = None
    """None if only an image shows how it is laid out."""
    can_rerun = True
    """On other images than the one tested."""
    is_local = False
    """It holds an accelerator, so its work should stay in this process."""

    @abstractmethod
    def runner(self, image: ArrayLike, needs: Needs) -> Runner:
        """For images like this one, which is as the user gave it."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """For the record of a run. Its "sha256" changes whenever the scores could."""

    def digest(self) -> str:
        """That "sha256" alone."""
        return str(self.identity()["sha256"])

    @abstractmethod
    def describe(self) -> str:
        """The subject of a sentence in the methods paragraph."""

    def ending(self) -> Ending | None:
        """That of its runners, if it is known without an image."""
        return "region"

    def preparation(self) -> list[str]:
        """Sentences on how images reached it, or how it was changed."""
        return []

    def of_scan(self, prediction: ArrayLike | None) -> Source:
        """For a scan whose record holds this saved prediction, or none."""
        return self

    def notes(self, pixels: Floats) -> list[str]:
        """For every result on this image."""
        return []
