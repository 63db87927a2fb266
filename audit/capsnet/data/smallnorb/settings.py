"""smallNORB's axes."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from audit.data.interface import DataIdentity, DataSettings


class SmallNorbSettings(DataSettings):
    holdout_needs: ClassVar[str] = "training examples both of toy 9 and of other toys"

    standardisation: Literal["per-split", "per-image", "training-split"] = "per-split"
    augmentation: Literal["code", "crop"] = "code"
    shuffle: Literal["once", "every-epoch"] = "once"
    test_patches: Annotated[int, Field(ge=1, le=1_000)] = 1
    """Above 1, adds the view "patches", with this many random crops of each test example."""

    def acting(self, data: DataIdentity, epochs: int) -> Self:
        settings = super().acting(data, epochs)
        return settings.model_copy(update={"shuffle": "once"}) if epochs <= 1 else settings

    def with_small_extra_views(self) -> Self:
        return self.model_copy(update={"test_patches": 1})

    def view_sizes(self, data: DataIdentity) -> dict[str, int]:
        sizes = super().view_sizes(data)
        if self.test_patches > 1:
            sizes["patches"] = sizes["test"] * self.test_patches
        return sizes
