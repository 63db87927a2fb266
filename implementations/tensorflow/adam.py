"""Adam in Keras's form, on TensorFlow's fused kernel.

`keras.optimizers.Adam` makes a dozen passes over each tensor, and holds its rate in float32.
"""

from collections.abc import Mapping

import tensorflow as tf

BETA_1 = 0.9
BETA_2 = 0.999
EPSILON = 1e-7


class Adam:
    def __init__(self, variables: Mapping[str, tf.Variable]) -> None:
        self.variables = variables
        self.first_moments = {name: _zeros_like(v) for name, v in variables.items()}
        self.second_moments = {name: _zeros_like(v) for name, v in variables.items()}

    def apply(self, gradients: Mapping[str, tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
        """θ −= rate · √(1 − β₂ᵗ) / (1 − β₁ᵗ) · m / (√v + ε), where t is `step`, from 1."""
        beta_1, beta_2, epsilon = (tf.constant(x, rate.dtype) for x in (BETA_1, BETA_2, EPSILON))
        beta_1_power, beta_2_power = beta_1**step, beta_2**step
        for name, variable in self.variables.items():
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self.first_moments[name].handle,
                v=self.second_moments[name].handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=rate,
                beta1=beta_1,
                beta2=beta_2,
                epsilon=epsilon,
                grad=gradients[name],
            )


def _zeros_like(variable: tf.Variable) -> tf.Variable:
    return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)
