"""`train`, `resume` and `evaluate`."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from multiq.agent.losses import Loss
from multiq.agent.method import find_encoder, make_method
from multiq.agent.randomness import Stream
from multiq.agent.rules import Rule
from multiq.config.schema import Settings
from multiq.config.sources import read_file, resolve, user_path
from multiq.config.users_code import KEYWORDS, name_of
from multiq.config.validation import as_dotted, changed, dotted
from multiq.envs.making import AnyEnvironment, make_environment
from multiq.envs.spaces import Spaces
from multiq.errors import UsageError
from multiq.networks.own_encoder import MakeEncoder
from multiq.runs.manifest import Which
from multiq.runs.reading import CONFIG, Folder, StoredRun, stored_settings
from multiq.runs.writing import RunWriter, check_vacant, locked, new_run
from multiq.training import advice
from multiq.training.curriculum import Curriculum
from multiq.training.interrupts import deferred_interrupts
from multiq.training.kinds import AnyEvaluator, make_evaluator
from multiq.training.progress import Display
from multiq.training.results import Evaluation
from multiq.training.run import Run
from multiq.training.trained import Agent, load


def train(
    source: Any,
    *,
    seed: int | None = None,
    steps: int | None = None,
    out: Folder | None = None,
    overwrite: bool = False,
    settings: Mapping[str, Any] | None = None,
    env: Any = None,
    rule: Rule | None = None,
    loss: Loss | None = None,
    encoder: MakeEncoder | None = None,
    quiet: bool = False,
) -> Agent:
    """Train an agent, and return the best of the periodic evaluations.

    `source` is a preset, a TOML file, an environment's id, or an environment or a callable that
    makes one. `env` replaces the environment of a preset or file, and `rule`, `loss` and `encoder`
    are code of your own. `settings` takes dotted keys. Without `out`, nothing is written.
    """
    if not isinstance(source, str | os.PathLike):
        if env is not None:
            raise UsageError("Two environments were given. Keep either `source` or `env`.")
        source, env = name_of(source), source
    overrides = dotted(settings or {}) | _given(seed=seed, steps=steps)
    for key, handed in zip(KEYWORDS, (env, rule, loss, encoder), strict=True):
        if handed is not None:
            overrides[key] = name_of(handed)
        elif callable(overrides.get(key)):
            raise UsageError(f"{key} takes text. Hand code over with {KEYWORDS[key]}=.")
    resolved = resolve(source, overrides)
    environment = make_environment(resolved, env, trust=True)
    actions = environment.spaces.action_count
    method = make_method(resolved.learning, actions, rule=rule, loss=loss, trust=True)
    encoder = find_encoder(resolved.network, encoder, trust=True)
    if out is not None:
        check_vacant(user_path(out), overwrite=overwrite)
    with closing(Run(resolved, Curriculum(resolved, environment, env), method, encoder)) as run:
        if out is None:
            return _finish(run, None, env, quiet)
        with new_run(user_path(out), resolved, run.spaces, [], overwrite=overwrite) as writer:
            return _finish(run, writer, env, quiet)


def resume(
    folder: Folder,
    *,
    steps: int | None = None,
    trust: bool = False,
    env: Any = None,
    rule: Rule | None = None,
    loss: Loss | None = None,
    encoder: MakeEncoder | None = None,
    quiet: bool = False,
) -> Agent:
    """Go on from a run's last checkpoint. `steps` is a new total, and moves no schedule."""
    with locked(StoredRun(folder).path):
        stored = StoredRun(folder)
        manifest = stored.manifest
        if manifest.snapshots and not manifest.state:
            raise UsageError(
                f"{stored.path} holds a saved agent, without the replay to go on from. To be able "
                "to resume, train with `out`."
            )
        settings = changed(_unedited_settings(stored), _given(steps=steps))
        if settings.steps <= manifest.step - settings.env.copies:
            raise UsageError(
                f"{stored.path} has already taken {manifest.step:,} steps. `steps` is the new "
                "total, so give more than that."
            )
        environment = _same_environment(settings, manifest.spaces, env, trust)
        actions = manifest.spaces.action_count
        method = make_method(settings.learning, actions, rule=rule, loss=loss, trust=trust)
        encoder = find_encoder(settings.network, encoder, trust)
        curriculum = Curriculum(settings, environment, env)
        with closing(Run(settings, curriculum, method, encoder, stored)) as run:
            replay = run.state.learner.memory.replay
            writer = RunWriter(stored.path, settings, manifest, run.rows, replay)
            return _finish(run, writer, env, quiet)


def evaluate(
    agent: Agent | Folder,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    checkpoint: Which | None = None,
    trust: bool = False,
    env: Any = None,
    encoder: MakeEncoder | None = None,
) -> Evaluation:
    """Play episodes that neither training nor the choice of the best agent has seen.

    By default these are the episodes of the run's result. Another `seed` gives others.
    """
    if not isinstance(agent, Agent):
        agent = load(
            agent, "best" if checkpoint is None else checkpoint, trust=trust, encoder=encoder
        )
    elif checkpoint is not None:
        raise UsageError("An agent is one checkpoint. To choose another, give the run's folder.")
    settings = changed(agent.settings, _given(seed=seed, **{"evaluation.final_episodes": episodes}))
    handed = agent.env if env is None else env
    environment = _same_environment(settings, agent.spaces, handed, trust or agent.trusted)
    with closing(make_evaluator(settings, environment)) as evaluator:
        return _fresh_result(evaluator, settings, agent)


def _finish(run: Run, writer: RunWriter | None, env: Any, quiet: bool) -> Agent:
    settings = run.settings
    total = run.last_round * settings.env.copies
    # A loop, because the program's own signal handler may choose to carry on.
    while run.step < total:
        with deferred_interrupts() as interrupts:
            with Display(run.step, total, quiet=quiet) as display:
                run.train(writer, display, interrupts)
            if writer and interrupts:
                print(advice.after_interrupt(run.step, settings, writer.path), file=sys.stderr)

    best = run.best_policy, run.best_step
    agent = Agent(settings, run.spaces, *best, run.rows, env=env, trusted=True)
    agent.result = _fresh_result(run.evaluator, settings, agent)
    if writer:
        writer.write_result(agent.result.as_json())
    if not quiet:
        print(advice.summary(agent, writer.path if writer else None))
    return agent


def _fresh_result(evaluator: AnyEvaluator, settings: Settings, agent: Agent) -> Evaluation:
    episodes = settings.evaluation.final_episodes
    return evaluator.evaluate(agent.policy, settings.seed, Stream.RESULT, episodes)


def _same_environment(settings: Settings, spaces: Spaces, env: Any, trust: bool) -> AnyEnvironment:
    environment = make_environment(settings, env, trust=trust)
    if environment.spaces != spaces:
        raise UsageError(
            "The environment's observations or actions differ from those that the agent was "
            "trained on. Use the environment that it was trained on."
        )
    return environment


def _unedited_settings(stored: StoredRun) -> Settings:
    """The run's settings. An edit to `config.toml` is refused, since ignoring it would mislead."""
    path = stored.path / CONFIG
    if not path.exists():
        return stored.settings
    edited = stored_settings(read_file(path))
    now, before = as_dotted(edited), as_dotted(stored.settings)
    for key in sorted((now.keys() | before.keys()) - {"steps"}):
        if now.get(key) != before.get(key):
            raise UsageError(
                f"{key} was changed in {path}, from {before.get(key)!r} to {now.get(key)!r}, and "
                "a run resumes with its own settings. Change it back, or train anew from that file."
            )
    return edited


def _given(**values: Any) -> dict[str, Any]:
    return dotted({key: value for key, value in values.items() if value is not None})
