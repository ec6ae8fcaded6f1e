import pytest

import tensorspan as ts


def test_an_empty_path_names_nothing():
    assert not ts.gfile.Exists("") and not ts.gfile.IsDirectory("")


def test_files_and_folders(tmp_path):
    folder = tmp_path / "a" / "b"
    ts.gfile.MakeDirs(folder), ts.io.gfile.makedirs(folder)
    with ts.gfile.GFile(folder / "one", "w") as file:
        file.write("größe\r\n")
    with ts.gfile.GFile(folder / "one", "rb") as file:
        assert file.read() == "größe\r\n".encode()
    ts.gfile.Copy(folder / "one", folder / "two")
    with pytest.raises(ts.errors.OpError, match="overwrite=True"):
        ts.gfile.Rename(folder / "one", folder / "two")
    assert ts.gfile.ListDirectory(folder) == ["one", "two"]
    assert ts.gfile.Glob(folder / "t*") == [str(folder / "two")]
    ts.gfile.DeleteRecursively(tmp_path / "a")
    with pytest.raises(ts.errors.NotFoundError, match="one"):
        ts.gfile.GFile(folder / "one")
