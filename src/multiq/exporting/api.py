"""`export`."""

from importlib.util import find_spec
from pathlib import Path

from multiq.config.sources import user_path
from multiq.errors import UsageError
from multiq.exporting.interface import Interface
from multiq.networks.own_encoder import MakeEncoder
from multiq.runs.files import write_with_folders
from multiq.runs.manifest import Which
from multiq.runs.reading import Folder
from multiq.training.trained import Agent, as_agent


def export(
    agent: Agent | Folder,
    out: Folder,
    *,
    checkpoint: Which | None = None,
    trust: bool = False,
    encoder: MakeEncoder | None = None,
) -> Path:
    """Write the greedy policy, with its preprocessing, as an ONNX file that describes itself."""
    path = user_path(out)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The policy is written as ONNX. End {path}'s name with .onnx.")
    interface = Interface(as_agent(agent, checkpoint, trust=trust, encoder=encoder))
    if not find_spec("jax2onnx"):
        raise UsageError("Exporting needs jax2onnx. Run: pip install 'jax2onnx>=0.20'")
    from multiq.exporting.graphs import as_model

    return write_with_folders(path, as_model(interface).SerializeToString())
