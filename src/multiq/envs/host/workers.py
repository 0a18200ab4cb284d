"""Copies of a Gymnasium environment in a process of their own.

It is a fresh interpreter. JAX does not survive `fork`, and `multiprocessing`'s `spawn` would run
the user's script again and can't reach a class from a notebook.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import IO, Any

import cloudpickle
import gymnasium

from multiq.config.schema import EnvSettings
from multiq.envs.finding import find_maker
from multiq.envs.host.copies import Copies
from multiq.envs.host.groups import Answers, Promise
from multiq.envs.spaces import Spaces
from multiq.errors import UsageError, describe

SECONDS_TO_CLOSE = 5
PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def recipe(settings: EnvSettings, handed: Any, spaces: Spaces) -> bytes:
    """What a worker needs in order to make the environment."""
    # An id that the user's script registered is unknown to a fresh interpreter.
    spec = gymnasium.registry.get(settings.id)
    try:
        return cloudpickle.dumps((settings, handed, spec, spaces))
    except Exception as error:
        raise UsageError(
            f"The environment can't be sent to a worker ({describe(error)}). Give a function that "
            "makes all it needs, or set env.workers = 0."
        ) from error


class Worker:
    def __init__(self, recipe: bytes, size: int) -> None:
        self.size = size
        # In its own session, so that Ctrl-C reaches only the run, which then saves.
        self.process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self.process.stdin
        assert self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout
        self._ask(recipe, size)

    def begin(self, seeds: Mapping[int, int | None]) -> Promise:
        return self._ask("begin", seeds)

    def step(self, actions: Mapping[int, int]) -> Promise:
        return self._ask("step", actions)

    def close(self) -> None:
        for pipe in (self.requests, self.replies):
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            self.process.wait(SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _ask(self, *request: Any) -> Promise:
        # A worker that has stopped is noticed when its reply is read, which may give the reason.
        with contextlib.suppress(OSError):
            _send(self.requests, request)
        return self._reply

    def _reply(self) -> Answers:
        try:
            reply = pickle.load(self.replies)
        except (EOFError, pickle.UnpicklingError):
            raise UsageError(
                f"A worker's process stopped, with status {self.process.wait()}. The environment "
                "crashed, or ran out of memory."
            ) from None
        if isinstance(reply, str):
            raise UsageError(reply)
        return reply


def serve() -> None:
    # The environment's own printing and reading must stay out of the pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, BrokenPipeError), replies:
        try:
            with contextlib.closing(_copies(*pickle.load(requests))) as copies:
                while True:
                    method, values = pickle.load(requests)
                    _send(replies, getattr(copies, method)(values)())
        except UsageError as error:
            _send(replies, str(error))


def _copies(recipe: bytes, size: int) -> Copies:
    try:
        settings, handed, spec, spaces = pickle.loads(recipe)
        if spec:
            gymnasium.registry[spec.id] = spec
        make = find_maker(settings, handed)
    except Exception as error:
        raise UsageError(f"A worker can't load the environment ({describe(error)}).") from error
    return Copies(make, spaces, size)


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
