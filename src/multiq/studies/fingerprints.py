"""Digests of the user's code, so that a run is never taken for one of other code.

Comments, layout and line numbers don't count. Files of data that the code reads are not seen.
"""

import ast
import copyreg
import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from multiq.config.users_code import is_users_code, split_file_reference

# Even when they are named directly, these are no code of the user's.
LIBRARIES = ("multiq", "gymnasium", "ale_py", "gymnax", "jax", "equinox", "__main__")
# How Python wraps a method, and the attributes that hold what it wraps.
WRAPPERS = {property: ("fget", "fset"), cached_property: ("func",)}


def file_digest(path: Path) -> str:
    return _digest(ast.unparse(ast.parse(path.read_bytes())))


class Fingerprint:
    """Of source files with the user's files that they import, and of objects that have no file."""

    def __init__(self) -> None:
        self.files: dict[Path, str] = {}
        self._parts: list[str] = []
        # Holds each object too, or its id could pass to another.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._packages: set[str] = set()

    def digest(self) -> str:
        return _digest(repr((self._parts, sorted(self.files.values()))))

    def add_reference(self, reference: str, spec: EnvSpec | None = None) -> None:
        """Of code that has been imported already. `spec` stands for the one that is registered."""
        if file := split_file_reference(reference):
            self._follow(file[0])
        elif is_users_code(reference):
            self._module(reference.partition(":")[0], named=True)
        if spec := spec or gymnasium.registry.get(reference.rpartition(":")[2]):
            self._visit((spec.kwargs, spec.max_episode_steps, spec.additional_wrappers))
            self.add_object(spec.entry_point)
            if isinstance(spec.entry_point, str):
                self._module(spec.entry_point.partition(":")[0], named=True)

    def add_object(self, thing: Any) -> None:
        self._module(getattr(thing, "__module__", None) or "__main__", named=True)
        self._visit(thing)

    def _visit(self, thing: Any) -> None:
        if thing is None or isinstance(thing, bool | int | float | complex | str):
            self._parts.append(repr(thing))
        elif isinstance(thing, bytes | bytearray):
            self._parts.append(hashlib.sha256(thing).hexdigest())
        elif id(thing) in self._seen and not isinstance(thing, tuple | frozenset):
            self._parts.append(f"#{self._seen[id(thing)][0]}")
        else:
            if not isinstance(thing, tuple | frozenset):
                self._seen[id(thing)] = len(self._seen), thing
            self._parts.append(f"{type(thing).__name__}(")
            for part in self._contents(thing):
                self._visit(part)
            self._parts.append(")")

    def _contents(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in (list, tuple):
            return thing
        if kind is dict:
            return thing.items()
        if kind in (set, frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, ModuleType):
            self._module(thing.__name__)
            return [thing.__name__]
        if isinstance(thing, CodeType):
            counts = thing.co_argcount, thing.co_kwonlyargcount
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames, counts
        if _is_importable(thing):
            self._module(thing.__module__)
            return [thing.__qualname__]
        if isinstance(thing, FunctionType):
            used = self._used_by(thing)
            cells = [cell.cell_contents for cell in thing.__closure__ or () if _is_filled(cell)]
            defaults = thing.__defaults__, thing.__kwdefaults__
            return thing.__code__, defaults, cells, used, vars(thing)
        if isinstance(thing, type):
            own = sorted(vars(thing).items())
            # Python adds double-underscore data to a class as it is used.
            return thing.__bases__, [(n, v) for n, v in own if callable(v) or n[:2] != "__"]
        if kind in WRAPPERS or hasattr(thing, "__wrapped__"):
            return [getattr(thing, name) for name in WRAPPERS.get(kind, ["__wrapped__"])]
        return _as_pickled(thing)

    def _used_by(self, function: FunctionType) -> dict[str, Any]:
        """Its globals. The modules that it imports or reaches into are followed."""
        known, used, module = function.__globals__, {}, ""
        for step in _instructions(function.__code__):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in known:
                found = used[step.argval] = known[step.argval]
                module = found.__name__ if isinstance(found, ModuleType) else ""
            elif step.opname == "IMPORT_NAME":
                module = step.argval
            elif module and step.opname == "IMPORT_FROM":
                self._module(f"{module}.{step.argval}")
            elif module and step.opname == "LOAD_ATTR":
                module += f".{step.argval}"
            else:
                continue
            if module:
                self._module(module)
        return used

    def _module(self, name: str, *, named: bool = False) -> None:
        """An installed package counts only if the settings name it."""
        package, *inner = name.split(".")
        if package in LIBRARIES or package in sys.stdlib_module_names:
            return
        if named:
            self._packages.add(package)
        try:
            spec = find_spec(package)
        except ImportError, ValueError:
            return
        if spec is None:
            return
        homes = spec.submodule_search_locations or [(spec.origin or "").removesuffix(".py")]
        for home in map(Path, homes):
            if package in self._packages or not _is_installed(home):
                self._follow_inside(home, inner)

    def _follow_inside(self, home: Path, names: list[str]) -> None:
        for depth in range(len(names) + 1):
            stem = home.joinpath(*names[:depth])
            for path in (stem / "__init__.py", Path(f"{stem}.py")):
                if path.is_file():
                    self._follow(path)

    def _follow(self, path: Path) -> None:
        if (path := path.resolve()) in self.files:
            return
        try:
            self.files[path] = file_digest(path)
        except SyntaxError:
            # It can't be imported, so no run can depend on it.
            return
        for level, name in _imports(ast.parse(path.read_bytes())):
            if not level:
                self._module(name)
            elif level <= len(path.parents):
                self._follow_inside(path.parents[level - 1], name.split("."))


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = f"{node.module}." if node.module else ""
            yield from ((node.level, home + alias.name) for alias in node.names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_importable(thing: Any) -> bool:
    home, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not isinstance(name, str) or home == "__main__":
        return False
    found: Any = sys.modules.get(home or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is thing


def _as_pickled(thing: Any) -> list[Any]:
    try:
        reducer = copyreg.dispatch_table.get(type(thing))
        reduced = reducer(thing) if reducer else thing.__reduce_ex__(4)
    except Exception:
        # Such as a descriptor or a lock. A mapping can still be read.
        return list(thing.items()) if isinstance(thing, Mapping) else []
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_installed(path: Path) -> bool:
    in_python = path.is_relative_to(sysconfig.get_path("stdlib"))
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
