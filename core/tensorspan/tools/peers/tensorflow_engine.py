"""The peer `tensorflow`: its `Session`, on a SavedModel, a checkpoint or a GraphDef."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from google.protobuf import message, text_format


class Engine:
    """A session that gives the tensors named in `outputs`."""

    def __init__(self, path: str, outputs: list[str], checkpoint: str | None, **_: Any) -> None:
        self._outputs = outputs
        config = tf.ConfigProto(allow_soft_placement=True)
        self._session = tf.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            saver = self._load(Path(path), checkpoint)
        if checkpoint:
            if not (saver and saver.restore_op_name):
                raise ValueError(f"{path} does not tell TensorFlow how to restore a checkpoint")
            self._session.run(saver.restore_op_name, {saver.filename_tensor_name: checkpoint})
        kinds = sorted({device.device_type for device in self._session.list_devices()})
        self.version = f"TensorFlow {tf.__version__}, {' and '.join(kinds)}"

    def _load(self, path: Path, checkpoint: str | None) -> Any:
        """Add the model to the default graph, and return its `SaverDef` if it has one."""
        folder = str(path.parent if path.stem == "saved_model" and path.is_file() else path)
        if tf.saved_model.contains_saved_model(folder):
            return tf.saved_model.load(self._session, ["serve"], folder).saver_def
        for meta in (path, Path(f"{path}.meta"), Path(f"{checkpoint}.meta")):
            if meta.suffix == ".meta" and meta.is_file():
                saver = tf.train.import_meta_graph(str(meta), clear_devices=True)
                return saver and saver.saver_def
        try:
            graph = tf.GraphDef.FromString(path.read_bytes())
        except message.DecodeError:
            graph = text_format.Parse(path.read_text("utf-8-sig"), tf.GraphDef())
        tf.import_graph_def(graph, name="")
        # A plain graph holds no trained values, only each variable's first.
        assigns = [x for x in graph.node if x.op in ("Assign", "AssignVariableOp")]
        self._session.run([x.name for x in assigns if x.name == f"{x.input[0]}/Assign"])
        return None

    def run(self, feeds: dict[str, Any]) -> Any:
        """Return the outputs for these feeds."""
        return self._session.run(self._outputs, feeds)
