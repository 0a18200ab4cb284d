import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def configure_jax(name, value):
    """Here, and in the processes that a test starts."""
    import jax

    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests are short runs, which take half the time without LLVM's passes. XLA's still run.

    A hook, so that it also holds for the fixtures that a module's tests share.
    """
    configure_jax("jax_disable_most_optimizations", not item.get_closest_marker("optimised"))


@pytest.fixture(scope="session", autouse=True)
def _shared_compilations(tmp_path_factory):
    """Many tests, and the processes they start, compile the same few programs."""
    import jax

    # Each of xdist's workers has a folder inside the session's.
    session = tmp_path_factory.getbasetemp()
    session = session.parent if "PYTEST_XDIST_WORKER" in os.environ else session
    options = {
        "jax_compilation_cache_dir": str(session / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    if jax.default_backend() != "cpu":
        # Products are otherwise too coarse to compare with values worked by hand.
        options["jax_default_matmul_precision"] = "highest"
    for name, value in options.items():
        configure_jax(name, value)


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, output and errors."""
    from multiq.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def short(tmp_path_factory):
    """The folder of a finished run of Flappy Bird, which no test may change."""
    from support import SHORT

    import multiq

    folder = tmp_path_factory.mktemp("short")
    multiq.train("flappy", settings=SHORT, out=folder, quiet=True)
    return folder


@pytest.fixture
def run(short):
    return Path(shutil.copytree(short, "run"))


@pytest.fixture(scope="session")
def rlax():
    # The pinned versions leave out distrax, of which its losses need only the cross-entropy.
    sys.modules.setdefault("distrax", mock.MagicMock())
    import optax
    import rlax

    rlax._src.distributions.categorical_cross_entropy = optax.softmax_cross_entropy
    return rlax
