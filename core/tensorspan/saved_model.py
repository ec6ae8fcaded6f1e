"""`ts.saved_model`: loading the SavedModels of TensorFlow 1 and 2."""

from types import SimpleNamespace

from tensorspan._engine.formats import saved_model as _folders
from tensorspan._engine.formats.saved_model import SERVING, contains_saved_model, load

__all__ = [
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY",
    "SERVING",
    "TRAINING",
    "contains_saved_model",
    "load",
    "loader",
    "signature_constants",
    "tag_constants",
]

DEFAULT_SERVING_SIGNATURE_DEF_KEY = _folders.DEFAULT_SIGNATURE
TRAINING = "train"

# TensorFlow 1 has the same names in these modules too.
loader = SimpleNamespace(load=load, maybe_saved_model_directory=contains_saved_model)
signature_constants = SimpleNamespace(
    DEFAULT_SERVING_SIGNATURE_DEF_KEY=DEFAULT_SERVING_SIGNATURE_DEF_KEY
)
tag_constants = SimpleNamespace(SERVING=SERVING, TRAINING=TRAINING)
