"""The settings reference, for a terminal and for the manual. Both come from the schema."""

import itertools
import json
import shutil
import textwrap

from multiq.config.catalogue import Setting, described, settings
from multiq.config.study_schema import StudySettings

INTRODUCTION = """\
# Settings

The same dotted keys serve a TOML file, `--set` and Python's `settings=`. Intervals and schedules
count the agent's steps, summed over all copies, unless their name says `updates`.
`multiq settings --markdown` makes this page from the schema."""


def as_text() -> str:
    width = max(min(shutil.get_terminal_size().columns, 100), 40)
    lines = []
    for key, setting in _every_setting().items():
        default = "" if setting.default is None else f" = {json.dumps(setting.default)}"
        lines += [
            key + default,
            textwrap.indent(textwrap.fill(_meaning(setting), width - 4), "    "),
        ]
    return "\n".join(lines)


def as_markdown() -> str:
    lines = [INTRODUCTION]
    for section, group in itertools.groupby(
        _every_setting().items(), lambda e: e[0].rpartition(".")[0]
    ):
        lines += [
            "",
            f"## {section or 'The run'}",
            "",
            "| Key | Default | Meaning |",
            "|---|---|---|",
        ]
        for key, setting in group:
            default = "" if setting.default is None else f"`{json.dumps(setting.default)}`"
            lines.append(f"| `{key}` | {default} | {_meaning(setting)} |")
    return "\n".join(lines)


def _every_setting() -> dict[str, Setting]:
    return settings() | described(StudySettings, "study.")


def _meaning(setting: Setting) -> str:
    choices = ", ".join(f"`{choice}`" for choice in setting.choices)
    return setting.description + (f" Choices: {choices}." if choices else "")
