"""`ts.saved_model`: loading the SavedModels of TensorFlow 1 and 2, and writing them."""

from types import SimpleNamespace

from tensorspan._engine.formats import saved_model as _folders
from tensorspan._engine.formats.saved_model import SERVING, contains_saved_model, load
from tensorspan._engine.formats.saved_model_builder import (
    ASSETS_DIRECTORY,
    LEGACY_INIT_OP_KEY,
    MAIN_OP_KEY,
    VARIABLES_DIRECTORY,
    VARIABLES_FILENAME,
    simple_save,
)
from tensorspan._engine.formats.saved_model_builder import SavedModelBuilder as Builder
from tensorspan._engine.formats.signatures import (
    CLASSIFY_INPUTS,
    CLASSIFY_METHOD_NAME,
    CLASSIFY_OUTPUT_CLASSES,
    CLASSIFY_OUTPUT_SCORES,
    PREDICT_INPUTS,
    PREDICT_METHOD_NAME,
    PREDICT_OUTPUTS,
    REGRESS_INPUTS,
    REGRESS_METHOD_NAME,
    REGRESS_OUTPUTS,
    build_signature_def,
    build_tensor_info,
    classification_signature_def,
    get_tensor_from_tensor_info,
    predict_signature_def,
    regression_signature_def,
)

__all__ = [
    "ASSETS_DIRECTORY",
    "CLASSIFY_INPUTS",
    "CLASSIFY_METHOD_NAME",
    "CLASSIFY_OUTPUT_CLASSES",
    "CLASSIFY_OUTPUT_SCORES",
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY",
    "GPU",
    "LEGACY_INIT_OP_KEY",
    "MAIN_OP_KEY",
    "PREDICT_INPUTS",
    "PREDICT_METHOD_NAME",
    "PREDICT_OUTPUTS",
    "REGRESS_INPUTS",
    "REGRESS_METHOD_NAME",
    "REGRESS_OUTPUTS",
    "SAVED_MODEL_FILENAME_PB",
    "SAVED_MODEL_FILENAME_PBTXT",
    "SERVING",
    "TRAINING",
    "VARIABLES_DIRECTORY",
    "VARIABLES_FILENAME",
    "Builder",
    "build_signature_def",
    "build_tensor_info",
    "builder",
    "classification_signature_def",
    "constants",
    "contains_saved_model",
    "get_tensor_from_tensor_info",
    "load",
    "loader",
    "predict_signature_def",
    "regression_signature_def",
    "signature_constants",
    "signature_def_utils",
    "simple_save",
    "tag_constants",
    "utils",
]

DEFAULT_SERVING_SIGNATURE_DEF_KEY = _folders.DEFAULT_SIGNATURE
SAVED_MODEL_FILENAME_PB, SAVED_MODEL_FILENAME_PBTXT = _folders.FILE_NAMES
GPU = "gpu"
TRAINING = "train"


def _module(*starts: str) -> SimpleNamespace:
    """Gather the public names above that start in one of these ways."""
    return SimpleNamespace(**{name: globals()[name] for name in __all__ if name.startswith(starts)})


# TensorFlow 1 has the same names in these modules too.
builder = SimpleNamespace(SavedModelBuilder=Builder)
constants = _module("ASSETS_", "LEGACY_", "MAIN_", "SAVED_MODEL_", "VARIABLES_")
loader = SimpleNamespace(load=load, maybe_saved_model_directory=contains_saved_model)
signature_constants = _module("CLASSIFY_", "DEFAULT_", "PREDICT_", "REGRESS_")
signature_def_utils = _module("build_signature_def", "classification_", "predict_", "regression_")
tag_constants = _module("GPU", "SERVING", "TRAINING")
utils = _module("build_tensor_info", "get_tensor_from_tensor_info")
