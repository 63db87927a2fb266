"""What the capsule networks share: the decoder, the loss, and the exchange of weights."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from implementations.interface import Array
from implementations.model_file import FilePath, ModelFile
from implementations.models import Description
from implementations.models.base import CapsuleNetwork
from implementations.pytorch.capsules import lengths, margin_loss
from implementations.pytorch.decoders import DECODERS
from implementations.pytorch.kernels.folding import predictor
from implementations.pytorch.layers import ChannelsLastConv
from implementations.pytorch.taps import Stages, tapped_stages
from implementations.pytorch.weights import read, slots, write


class CapsuleModel(nn.Module):
    """Class capsules (batch, classes, dimension) of images (batch, channels, side, side).

    A subclass creates its classifier's layers, calls `_complete`, and defines `forward`.
    """

    description: CapsuleNetwork
    decoder: nn.Module | None
    loaded_from: ModelFile | None = None
    user_parts: tuple[str, ...] = ()
    """The roles, such as "squash", in which a user's code has taken the place of ours."""

    def _complete(self, seed: int, weights: Mapping[str, Array] | None) -> None:
        kind = self.description.decoder
        self.decoder = None if kind == "none" else DECODERS[kind](self.description)
        self.load_weights(self.description.initial_weights(seed) if weights is None else weights)

    def store_channels_last(self) -> None:
        """Spares each convolution a copy, and is the layout that the C kernels read.

        Not the default, because safetensors and `torch.export.save` want contiguous tensors.
        """
        for layer in self.modules():
            if isinstance(layer, ChannelsLastConv):
                layer.weight.data = layer.channels_last_kernel().detach()

    def check_size(self, shape: Sequence[int]) -> None:
        """Larger images would otherwise be cropped in silence."""
        side, channels = self.description.image_side, self.description.image_channels
        if tuple(shape[1:]) != (channels, side, side):
            raise ValueError(
                f"this network takes {side}×{side} images, as (batch, {channels}, {side}, {side}), "
                f"not {tuple(shape)}"
            )

    def stages(self, images: Tensor) -> Stages:
        """Each of the classifier's stages by name, ending with `capsules`."""
        return tapped_stages(self, self.description, images)

    def predictor(self) -> Callable[[Tensor], Tensor]:
        """`forward` in evaluation mode, perhaps faster. Valid until the model next changes."""
        return predictor(self.eval())

    def decode(self, capsules: Tensor) -> Tensor:
        """Images (n, channels, side, side) from already masked (n, classes, dimension)."""
        if self.decoder is None:
            raise ValueError("this network has no decoder")
        images: Tensor = self.decoder(capsules)
        return images

    def loss(self, capsules: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        """The margin loss plus the weighted reconstruction error.

        With one object an image, `labels` is (batch,) and `targets` is the images. With more,
        they are (batch, objects) and (batch, objects, channels, side, side).
        """
        return self.loss_stages(capsules, labels, targets)["loss"]

    def loss_stages(self, capsules: Tensor, labels: Tensor, targets: Tensor) -> Stages:
        labels = labels.reshape(len(capsules), self.description.objects)
        scores = lengths(capsules)
        margin = margin_loss(scores, labels)
        if self.decoder is None:
            return {"lengths": scores, "margin_loss": margin, "loss": margin}
        masked = self._mask(scores, labels)[..., None] * capsules[:, None]
        drawn = torch.unflatten(self.decode(masked.flatten(0, 1)), 0, labels.shape)
        error = functional.mse_loss(drawn, targets.reshape_as(drawn))
        return {
            "lengths": scores,
            "reconstructions": drawn,
            "margin_loss": margin,
            "reconstruction_mse": error,
            "loss": margin + self.description.reconstruction_weight * error,
        }

    def _mask(self, scores: Tensor, labels: Tensor) -> Tensor:
        """(batch, objects, classes): 1 for each capsule from which an object is decoded."""
        classes = self.description.classes
        if self.description.decoder_mask == "none":
            return scores.new_ones(*labels.shape, classes)
        chosen = labels if self.description.decoder_mask == "true" else _longest(scores, labels)
        return functional.one_hot(chosen, classes).to(scores.dtype)

    def weights(self) -> dict[str, Array]:
        """Copies, with the names and shapes of `description.parameters()`."""
        return read(slots(self))

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        write(slots(self), weights)

    def save_safetensors(self, path: FilePath) -> None:
        """With its description, for `pretrained(path)` on either backend."""
        Path(path).write_bytes(self._model_file().with_weights(self.weights()).to_bytes())

    @property
    def class_names(self) -> tuple[str, ...]:
        """By label. A class without a name goes by its number."""
        return self._model_file().class_names

    def _model_file(self) -> ModelFile:
        return self.loaded_from or ModelFile(cast(Description, self.description), {})


def _longest(scores: Tensor, labels: Tensor) -> Tensor:
    """The longest capsules, one an object, swapped where that matches more of the labels."""
    ranked = scores.argsort(dim=1, descending=True, stable=True)[:, : labels.shape[1]]
    swapped = ranked.flip(1)
    better = (swapped == labels).sum(dim=1) > (ranked == labels).sum(dim=1)
    return torch.where(better[:, None], swapped, ranked)
