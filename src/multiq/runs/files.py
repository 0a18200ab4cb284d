"""Files that are whole or absent, and arrays that are checked when they are read."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import PyTree
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from multiq.errors import UsageError

FORMAT, FORMAT_VERSION = "multiq-run", 5
ARRAY_FILE_NAME = r"^(agent|metrics|replay|state)-[0-9-]+\.safetensors$"
PARTIAL = ".partial"
REMEDIES = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space") | (
    dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), "Make it writable")
)

Arrays = dict[str, NDArray[Any]]


class ArrayFile(BaseModel):
    # The pattern also keeps a stranger's manifest from naming a file outside the run.
    name: str = Field(pattern=ARRAY_FILE_NAME)
    sha256: str


class DamageError(UsageError):
    """One of a run's files can't be read, or is not what was written."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.finding = path, f"{path} {problem}."

    def __str__(self) -> str:
        return f"{self.finding} Restore it from a copy."


class WriteError(UsageError):
    """The system refused to store something."""


def inside(folder: Path, *names: str) -> Path:
    """The path of these names, each within the one before. A folder may be a stranger's."""
    path = folder
    for name in names:
        path /= name
        try:
            mode = path.lstat().st_mode
        except OSError, ValueError:
            # Whoever uses the path will say what is wrong with it.
            continue
        if stat.S_ISLNK(mode):
            target, home = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
            if not target.is_relative_to(home):
                raise UsageError(
                    f"{path} is a link that leads out of {folder}, so it is not followed. Put what "
                    "it stands for in its place, as `cp -rL` does."
                )
            mode = target.stat().st_mode if target.exists() else stat.S_IFREG
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise UsageError(f"{path} is a pipe or a device, and not a file. Remove it.")
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = REMEDIES.get(error.errno or 0, "Check the path")
        raise WriteError(
            f"Can't write {path}: {error.strerror}. {remedy}, or use another folder."
        ) from error


def write_with_folders(path: Path, content: bytes) -> Path:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        partial.unlink(missing_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError:
            # On a full disk, it would hold the last of the space.
            with suppress(OSError):
                partial.unlink()
            raise
        if os.name == "posix":
            # Or after a power cut the manifest could name a file whose own renaming was lost.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def array_file_name(stem: str) -> str:
    return f"{stem}.safetensors"


def write_arrays(folder: Path, stem: str, arrays: Mapping[str, Any]) -> ArrayFile:
    # safetensors scrambles an array that is not C-contiguous.
    content = safetensors.numpy.save(
        {name: np.asarray(array, order="C") for name, array in arrays.items()},
        metadata={FORMAT: str(FORMAT_VERSION)},
    )
    file = ArrayFile(name=array_file_name(stem), sha256=hashlib.sha256(content).hexdigest())
    write_atomically(folder / file.name, content)
    return file


def read_arrays(folder: Path, file: ArrayFile) -> Arrays:
    path = folder / file.name
    try:
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise DamageError(path, "is damaged: its checksum is wrong")
        return safetensors.numpy.load(content)
    except OSError as error:
        raise DamageError(path, f"can't be read: {error.strerror}") from None
    except safetensors.SafetensorError, KeyError, TypeError:
        raise DamageError(path, "is damaged: it holds no arrays of NumPy's") from None


def named(tree: PyTree) -> dict[str, Any]:
    """A tree's arrays under dotted names, such as `network.head.layer.weight`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def filled(template: PyTree, arrays: Arrays) -> PyTree:
    """The inverse of `named`. The template gives the structure, shapes and dtypes."""
    expected = named(template)
    for name in sorted(expected.keys() | arrays.keys()):
        saved, needed = _layout(arrays.get(name)), _layout(expected.get(name))
        if saved != needed:
            raise UsageError(
                f"The checkpoint's {name} is {saved}, where this run needs it {needed}. If the "
                "environment's code has changed, restore it."
            )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in expected])


def _layout(array: Any) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"
