"""Following a run as it goes: a callback, TensorBoard, and a notebook."""

import struct
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from jupyter_client.manager import run_kernel
from nbclient import NotebookClient
from studying import WALK, trained
from support import ROOT

import multiq

pytestmark = pytest.mark.long


def walk(**arguments):
    settings = WALK | arguments.pop("settings", {})
    return multiq.train("support:Walk", settings=settings, quiet=True, **arguments)


def test_a_callback_gets_every_row_and_changes_nothing():
    rows = []
    # What it returns is no truth value.
    agent = walk(out="watched", callback=lambda row: rows.append(row) or 7)
    np.testing.assert_equal(
        {name: np.array([r[name] for r in rows]) for name in rows[0]}, agent.metrics
    )
    walk(out="alone")
    assert trained("watched") == trained("alone")


def test_a_callback_stops_the_run_which_can_go_on():
    agent = walk(out="run", callback=lambda row: np.int64(row["step"]) >= 60)
    assert (agent.step, agent.metrics["step"][-1], multiq.load("run").step) == (60, 60, 60)
    assert agent.result.as_json() == multiq.evaluate("run", trust=True).as_json()
    with pytest.raises(ZeroDivisionError):
        multiq.resume("run", trust=True, callback=lambda row: 1 / (row["step"] - 140))
    assert multiq.load("run", "last").step == 140
    resumed = multiq.resume("run", trust=True, quiet=True)
    np.testing.assert_equal(resumed.metrics["loss"], walk().metrics["loss"])


def scalars(run):
    """Read by the format's description: a length, its checksum, an event, and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    (path,), found = Path(run, "tensorboard").iterdir(), {}
    content = path.read_bytes()
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        for value in event.summary.value:
            found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def test_tensorboard_has_each_row_at_once_and_only_once(monkeypatch):
    on = {"output.tensorboard": True}
    walk(out="run", settings=on, callback=lambda row: scalars("run")["epsilon"][-1][0] == 160)
    assert multiq.load("run", "last").step == 160
    metrics = multiq.resume("run", trust=True, quiet=True).metrics
    for name in ("loss", "evaluation_score"):
        known = ~np.isnan(metrics[name])
        expected = np.stack([metrics["step"][known], metrics[name][known]], axis=1)
        np.testing.assert_allclose(scalars("run")[name], expected, 1e-6)

    with pytest.raises(multiq.UsageError, match="Give `out`"):
        walk(settings=on)
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(multiq.UsageError, match="pip install tensorboardX"):
        walk(settings=on, out="run", overwrite=True)
    assert multiq.load("run", "last").step == 400


@pytest.mark.optimised
def test_the_example_notebook_runs_in_a_real_kernel():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    NotebookClient(notebook, timeout=400).execute()
    cells = {cell.id: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}
    shown = {
        name: [out.data for out in outputs if "data" in out] for name, outputs in cells.items()
    }
    assert [
        out for outputs in cells.values() for out in outputs if out.get("name") == "stderr"
    ] == []
    (bar,) = shown["train"]
    assert '<progress value="3200000" max="3200000">' in bar["text/html"]
    assert "image/png" in shown["qmap"][-1]
    assert "data:image/gif" in shown["video"][-1]["text/html"]
    assert "10/10 runs" in shown["study"][0]["text/plain"]
    assert shown["report"][-1]["text/html"].startswith("<iframe sandbox")
    assert "image/png" in shown["figure"][-1]


def test_an_interrupt_in_a_notebook_hands_back_the_agent_so_far():
    with run_kernel() as kernel:
        printed, interrupted = [], []

        def watch(message):
            printed.append(message["content"].get("text", ""))
            if "steps/s" in str(message["content"]) and not interrupted:
                interrupted.append(kernel.parent.interrupt_kernel())

        cell = "import multiq; agent = multiq.train('flappy', steps=10**9)\n"
        cell += "print(0 < agent.step < 10**9, agent.act([256, 0, 309, 50, 150, 453, 45, 145]) < 2)"
        reply = kernel.execute_interactive(cell, output_hook=watch, timeout=200)
    assert reply["content"]["status"] == "ok"
    assert "Interrupted. This is the best agent so far" in "".join(printed)
    assert "True True" in "".join(printed)
