"""Prints the seconds that calls on a trained Flappy Bird run take, as JSON."""

import json
import statistics
import sys
import timeit

import numpy as np

import multiq


def seconds(call, number=1):
    call()
    return statistics.median(timeit.repeat(call, number=number, repeat=5)) / number


folder = sys.argv[1]
agent, observation = multiq.load(folder), np.zeros(8, np.float32)
timings = {
    "multiq.load": seconds(lambda: multiq.load(folder)),
    "agent.act": seconds(lambda: agent.act(observation), 2_000),
}
print(json.dumps(timings))
