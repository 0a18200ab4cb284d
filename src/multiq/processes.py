"""Helper processes: the cores that there are for them, starting one, and the pipes to it.

Each is a fresh interpreter. JAX does not survive `fork`, and `multiprocessing`'s `spawn` would
run the user's script again and can't reach a class from a notebook.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import IO, Any


def available_cores() -> list[int]:
    pinnable = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if pinnable else range(os.cpu_count() or 1))


class Helper:
    """Runs `serve()` of a module."""

    def __init__(self, module: str, variables: Mapping[str, str] | None = None) -> None:
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import serve; serve()"
        # In its own session, so that Ctrl-C reaches only its parent, which then decides.
        self.process = subprocess.Popen(
            [sys.executable, "-c", program, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**(variables or {}), **os.environ},
            start_new_session=True,
        )
        assert self.process.stdin
        assert self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout

    def ask(self, request: Any) -> None:
        # A helper that has stopped is noticed when its reply is read, which may give the reason.
        with contextlib.suppress(OSError):
            send(self._requests, request)

    def reply(self) -> Any:
        """Raises `EOFError` if the process has stopped."""
        try:
            return pickle.load(self._replies)
        except pickle.UnpicklingError:
            raise EOFError from None

    def close(self, patience: float) -> None:
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                pipe.close()
        self.wait_or_kill(patience)

    def wait_or_kill(self, patience: float) -> None:
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def starting_programs() -> Iterator[None]:
    """JAX warns of any fork, even of one that goes straight on to start another program."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")
        yield


def pipes_to_parent() -> tuple[IO[bytes], IO[bytes]]:
    """In a helper: requests and replies, kept apart from what the user's code reads and prints."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
