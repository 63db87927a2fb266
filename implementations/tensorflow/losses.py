"""The two terms of the loss, in the (truth, prediction) order that `Model.compile` expects."""

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("capsnet_audit")
def margin_loss(labels: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Eq. 7, for each image. `labels` are class numbers: (batch,) or (batch, objects)."""
    labels = tf.reshape(tf.cast(labels, tf.int32), (tf.shape(lengths)[0], -1))
    target = tf.reduce_sum(tf.one_hot(labels, lengths.shape[-1], dtype=lengths.dtype), axis=1)
    too_short = tf.square(tf.nn.relu(0.9 - lengths))
    too_long = tf.square(tf.nn.relu(lengths - 0.1))
    return tf.reduce_sum(target * too_short + 0.5 * (1 - target) * too_long, axis=-1)


@keras.saving.register_keras_serializable("capsnet_audit")
def reconstruction_mse(targets: tf.Tensor, reconstructions: tf.Tensor) -> tf.Tensor:
    """The mean squared error for each image. With one object, `targets` may be the images."""
    # Keras's own would round float64 through float32.
    drawn = tf.reshape(reconstructions, (tf.shape(reconstructions)[0], -1))
    wanted = tf.reshape(tf.cast(targets, drawn.dtype), tf.shape(drawn))
    return tf.reduce_mean(tf.square(drawn - wanted), axis=1)
