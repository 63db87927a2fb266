"""A model's class scores as an ONNX graph."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf2onnx import convert, utils
from tf2onnx.handler import tf_op

from implementations.interface import ONNX_OPSET
from implementations.tensorflow.capsule_model import CapsuleModel, lengths


@tf_op(["Expm1", "Erfc"])
class Complements:
    """Our squash and Keras's GELU need these, and tf2onnx has no rule for them."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
        one = graph.make_const(utils.make_name("one"), np.ones((), dtype)).output
        if node.type == "Expm1":
            terms = graph.make_node("Exp", node.input).output + one
        else:
            terms = one + graph.make_node("Erf", node.input).output
        node.type = "Sub"
        graph.replace_inputs(node, terms)


def to_onnx(model: CapsuleModel, pixel_scale: int) -> bytes:
    @tf.function(autograph=False)
    def scorer(images: tf.Tensor) -> dict[str, tf.Tensor]:
        output = model.class_capsules(tf.transpose(images, (0, 2, 3, 1)) / pixel_scale)
        if model.description.returns_logits:
            # A probability is scored as a capsule of one dimension.
            output = tf.nn.softmax(output)[..., None]
        return {"scores": lengths(output)}

    height, width, channels = model.description.image_shape
    images = tf.TensorSpec((None, channels, height, width), name="images")
    exported, _ = convert.from_function(scorer, [images], opset=ONNX_OPSET)
    content: bytes = exported.SerializeToString()
    return content
