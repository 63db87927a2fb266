"""In inference a batch norm is affine, so the unpadded convolution after it can absorb it."""

import keras
import tensorflow as tf

from implementations.models import EfficientCapsNetDescription


def folded_capsules(model: keras.Model, images: tf.Tensor) -> tf.Tensor:
    """`model.class_capsules(images)`, up to rounding. With nothing to fold, exactly that."""
    description = model.description
    if not (
        isinstance(description, EfficientCapsNetDescription)
        and description.normalisation == "batch"
        and description.norm_order == "after-activation"
    ):
        return model.class_capsules(images)
    convolutions, norms = zip(*model.stem, strict=True)
    x = model.activate(convolutions[0](model.checked(images)))
    for norm, conv in zip(norms[:-1], convolutions[1:], strict=True):
        scale, offset = norm.inference_affine()  # (maps in,)
        kernel = conv.kernel * scale[:, None]
        bias = conv.bias + tf.reduce_sum(conv.kernel * offset[:, None], axis=(0, 1, 2))
        x = model.activate(tf.nn.bias_add(conv.convolution_op(x, kernel), bias))
    scale, offset = norms[-1].inference_affine()
    kernel = model.primary.kernel * scale
    bias = model.primary.bias + tf.reduce_sum(model.primary.kernel * offset, axis=(0, 1, 2))
    u = model.squash(model.primary.convolve(x, kernel, bias))
    return model.squash(model.routing(u))
