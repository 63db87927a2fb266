"""These tests import TensorFlow: `pytest tests/tensorflow/own_process` runs them alone."""

from tests.tensorflow.own_process.small import backend

# Before any test module imports TensorFlow, which reads its switches only then.
backend()
