"""What was done to a user's images that a reader of the results must know."""

from typing import Literal

from audit.counts import counted
from audit.schema import Frozen

TestSource = Literal["test", "validation", "made"]


class PixelScale(Frozen):
    """The stored values that became 0 and 255."""

    black: float = 0
    white: float | None = None
    """With `black`, for values that are not 8-bit. None if the set gives no such scale."""
    byte_white: float = 255
    """For 8-bit values, whose black is 0."""


class Preparation(Frozen):
    scale: PixelScale = PixelScale()
    leaked: int = 0
    """Images that left the training set, being in the test set too."""
    test_source: TestSource = "test"
    flat: bool | None = None
    """Whether some class's training images are often of one even colour. None if unrecorded."""

    @property
    def notes(self) -> list[str]:
        scale, notes = self.scale, []
        if scale.black or scale.white not in (None, scale.byte_white):
            notes.append(
                f"pixel values from {scale.black:,.7g} to {scale.white:,.7g} are read as black "
                "to white"
            )
        if scale.byte_white != PixelScale().byte_white:
            notes.append(f"8-bit values from 0 to {scale.byte_white:g} are read as black to white")
        if self.test_source == "validation":
            notes.append("the data has no test split, so its validation split is the test set")
        if self.test_source == "made":
            notes.append(
                "the data has no test split, so a fixed fifth of each class is the test set"
            )
        if self.leaked:
            notes.append(
                f"{counted(self.leaked, 'image')} left the training set, being in the test set too"
            )
        return notes
