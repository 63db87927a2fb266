"""`crosscheck --module` names Keras 2, and the remedy, when code for it fails under Keras 3."""

import pytest
import tensorflow as tf

from audit.capsnet.port.examination import Request, examine
from audit.errors import InputError

SOURCE = """
import tensorflow as tf

class Stale(tf.keras.layers.Layer):
    def call(self, x):
        return x
    def compute_output_shape(self, shape):
        return (None, self.units)

class Named(tf.keras.layers.Layer):
    def build(self, shape):
        self.add_weight("w", shape=[2])
    def call(self, x):
        return x

x = tf.keras.Input((28, 28, 1))
"""


def refusal(folder, statement, on_import=False):
    body = f"{statement}\ndef make(): pass" if on_import else f"def make(): {statement}"
    (folder / "port.py").write_text(f"{SOURCE}{body}\n")
    with pytest.raises(InputError, match=r"port\.py, line \d+") as raised:
        examine(Request(module=f"{folder}/port.py:make"))
    return str(raised.value)


@pytest.mark.parametrize("on_import", [False, True])
@pytest.mark.parametrize(
    "statement",
    [
        "Stale()(x)",
        "Named()(x)",
        "tf.keras.Input(160)",
        "tf.norm(x)",
        "x.get_shape()",
        "x.shape.as_list()",
        "import keras; keras.backend.batch_dot",
        "tf.keras.layers.experimental",
        "import keras.engine",
        "tf.keras.optimizers.Adam(lr=1e-3)",
        "tf.keras.optimizers.legacy.Adam()",
        "import tensorflow_addons",
    ],
)
def test_the_remedy_follows_the_error(tmp_path, statement, on_import):
    message = refusal(tmp_path, statement, on_import)
    assert f"tf_keras=={tf.__version__.rpartition('.')[0]}.*" in message
    assert "TF_USE_LEGACY_KERAS=1" in message


@pytest.mark.parametrize("statement", ["tf.keras.layers.Conv2d", "Stale().units", "import kerass"])
def test_an_ordinary_slip_is_not_put_down_to_keras_2(tmp_path, statement):
    assert "Keras 2" not in refusal(tmp_path, statement)
