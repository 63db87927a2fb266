from tests.tensorflow.small import backend

# Before any test module imports TensorFlow, which reads its switches only then.
backend()
