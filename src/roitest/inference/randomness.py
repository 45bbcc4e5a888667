"""Seeds for the methods that draw random numbers."""

import zlib

import numpy as np

from roitest.arrays import Floats


def generator_for(
    pixels: Floats, rng: int | np.random.Generator | None, purpose: int = 0
) -> tuple[np.random.Generator, int]:
    """A generator, and the seed that gives it again for this image and purpose.

    The image's checksum is the default seed, so a rerun cannot shop for a p-value. It is mixed
    into a given seed too: otherwise every image of a study would get the same draw, and a
    simulation that made its noise from that seed would get the noise itself.
    """
    with np.errstate(over="ignore"):
        # Single precision, so that the image's type does not count; adding zero removes −0.
        checksum = zlib.crc32(np.add(pixels, 0.0, dtype=np.float32, order="C").data)
    if isinstance(rng, np.random.Generator):
        rng = int(rng.integers(2**32))
    seed = checksum if rng is None else int(rng)
    sequence = np.random.SeedSequence(seed, spawn_key=(checksum, pixels.size + purpose))
    return np.random.Generator(np.random.SFC64(sequence)), seed
