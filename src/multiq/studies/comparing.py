"""From a study's runs to a row of figures for each method."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from multiq.studies.design import Design
from multiq.studies.records import Record
from multiq.studies.significance import Verdict, judge
from multiq.studies.statistics import (
    Scores,
    Strata,
    bootstrap_interval,
    interquartile_mean,
    probability_of_beating,
)


class Standing(NamedTuple):
    """With several environments, the figures are of normalised scores."""

    method: str
    runs: int
    """That the figures rest on: those that finished or diverged."""
    diverged: int
    failed: int
    unfinished: int
    mean: float
    maximum: float
    variance: float
    """Between seeds, as a mean over the environments."""
    minutes: float
    """Of one run."""
    iqm: float
    iqm_low: float
    iqm_high: float
    baseline: str
    beats_baseline: float
    verdict: str
    p_value: float
    seeds_needed: float


def comparable_scores(design: Design, records: list[Record]) -> dict[str, Scores]:
    """For each method, an array of environments by seeds. NaN where a run gives no score.

    A run that diverged gets its environment's lowest score, so that diverging never pays.
    """
    shape = len(design.methods), len(design.envs), len(design.seeds)
    scores = np.reshape([record.score for record in records], shape)
    diverged = np.reshape([record.outcome.status == "diverged" for record in records], shape)
    lowest, highest = (pick.reduce(scores, axis=(0, 2))[:, None] for pick in (np.fmin, np.fmax))
    scores = np.where(diverged, lowest, scores)
    if len(design.envs) > 1:
        for index, given in enumerate(design.envs.values()):
            if given:
                lowest[index], highest[index] = given
        scores = (scores - lowest) / np.where(highest > lowest, highest - lowest, 1)
    return {method.name: own for method, own in zip(design.methods, scores, strict=True)}


def scored(scores: Scores) -> Strata | None:
    """None if some environment has no score, since the others alone would mislead."""
    strata = [seeds[~np.isnan(seeds)] for seeds in scores]
    return strata if all(map(len, strata)) else None


def compare(design: Design, records: list[Record]) -> list[Standing]:
    """The highest interquartile mean comes first."""
    scores = comparable_scores(design, records)
    runs: dict[str, list[Record]] = {name: [] for name in scores}
    for record in records:
        runs[record.method.name].append(record)
    counts = {name: Counter(run.outcome.status for run in runs[name]) for name in runs}
    baselines = {method.name: method.baseline for method in design.methods if method.baseline}
    verdicts = judge({n: list(scores[n]) for n in scores if not counts[n]["unfinished"]}, baselines)
    strata = {name: scored(own) for name, own in scores.items()}

    def standing(name: str) -> Standing:
        ours, theirs, count = strata[name], strata.get(baselines.get(name, "")), counts[name]
        minutes = [run.outcome.minutes for run in runs[name] if run.outcome.status == "finished"]
        verdict = verdicts.get(name, Verdict("baseline"))
        return Standing(
            method=name,
            runs=count["finished"] + count["diverged"],
            diverged=count["diverged"],
            failed=count["failed"],
            unfinished=count["unfinished"],
            minutes=float(np.mean(minutes or [math.nan])),
            baseline=baselines.get(name, ""),
            beats_baseline=probability_of_beating(ours, theirs) if ours and theirs else math.nan,
            verdict=verdict.kind,
            p_value=verdict.p_value,
            seeds_needed=verdict.seeds_needed,
            **figures(ours)._asdict(),
        )

    return sorted(map(standing, scores), key=lambda row: -np.nan_to_num(row.iqm, nan=-np.inf))


class Figures(NamedTuple):
    mean: float = math.nan
    maximum: float = math.nan
    variance: float = math.nan
    iqm: float = math.nan
    iqm_low: float = math.nan
    iqm_high: float = math.nan


def figures(strata: Strata | None) -> Figures:
    if not strata:
        return Figures()
    pooled = np.concatenate(strata)
    variances = [scores.var(ddof=1) if len(scores) > 1 else math.nan for scores in strata]
    return Figures(
        float(np.mean([scores.mean() for scores in strata])),
        float(pooled.max()),
        float(np.mean(variances)),
        float(interquartile_mean(pooled)),
        *bootstrap_interval(strata),
    )
