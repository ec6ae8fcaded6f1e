"""`ts.io`: the names that later versions of TensorFlow 1 gave to work with files."""

from types import SimpleNamespace

from tensorspan import gfile as _files
from tensorspan._engine.formats.file_contents import read_file
from tensorspan._engine.formats.graphdef.exporting import write_graph
from tensorspan.image import decode_jpeg, decode_png, encode_png

__all__ = ["decode_jpeg", "decode_png", "encode_png", "gfile", "read_file", "write_graph"]

gfile = SimpleNamespace(
    GFile=_files.GFile,
    copy=_files.Copy,
    exists=_files.Exists,
    glob=_files.Glob,
    isdir=_files.IsDirectory,
    listdir=_files.ListDirectory,
    makedirs=_files.MakeDirs,
    mkdir=_files.MkDir,
    remove=_files.Remove,
    rename=_files.Rename,
    rmtree=_files.DeleteRecursively,
    walk=_files.Walk,
)
