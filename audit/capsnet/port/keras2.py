"""Recognises the ways in which code for Keras 2, as the authors' is, fails under Keras 3."""

import re
import sys
import traceback

_MESSAGES = re.compile(
    "|".join(
        (
            r"Cannot convert '\d+' to a shape",
            r"A KerasTensor cannot be used as input to a TensorFlow function",
            r"'KerasTensor' object has no attribute '(get_shape|set_shape|_keras_shape)'",
            r"'tuple' object has no attribute '(as_list|rank|ndims)'",
            r"module 'keras[\w.]*backend' has no attribute",
            r"module 'keras[\w.]*' has no attribute 'experimental'",
            r"No module named '(tensorflow\.)?keras\.",
            r"Argument\(s\) not recognized: .*'lr'",
            r"not supported in Keras 3",
            r"add_weight\(\) got multiple values for argument 'shape'",
            r"`name` must be passed as a keyword argument",
            # TF_USE_LEGACY_KERAS is set, and its package is missing.
            r"Keras cannot be imported|No module named 'tf_keras'",
        )
    )
)
_ADDONS = (
    "tensorflow_addons was made for Keras 2, and is no longer maintained. Remove the import, and "
    "replace its InstanceNormalization(…) by tf.keras.layers.GroupNormalization(groups=-1, …)."
)


def keras2_advice(error: BaseException | None) -> list[str]:
    """Lines to add to the error's message, if it or a cause of it is such a failure."""
    if error is None:
        return []
    if isinstance(error, ImportError) and error.name == "tensorflow_addons":
        return [_ADDONS, *_remedy()]
    keras3 = getattr(sys.modules.get("keras"), "__version__", "").startswith("3")
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if keras3 and any(
        frame.f_code.co_name == "compute_output_shape"
        and frame.f_globals["__name__"].partition(".")[0] not in ("keras", "tf_keras")
        for frame in frames
    ):
        return ["Keras 3 calls `compute_output_shape`, where Keras 2 did not.", *_remedy()]
    return _remedy() if _MESSAGES.search(str(error)) else keras2_advice(error.__cause__)


def _remedy() -> list[str]:
    # Any other version of tf_keras would have pip replace TensorFlow.
    version = re.match(r"\d+\.\d+", getattr(sys.modules.get("tensorflow"), "__version__", ""))
    package = f"'tf_keras=={version[0]}.*'" if version else "tf_keras"
    return [
        "This looks like code for Keras 2, as the authors' is. To check it under Keras 2:",
        f"    pip install {package}",
        "    TF_USE_LEGACY_KERAS=1 audit crosscheck --module …",
        "That changes only `tf.keras`: where the code imports `keras`, import `tf_keras` instead.",
    ]
