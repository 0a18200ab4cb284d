"""Prints the seconds for all of a Flappy Bird run's Q-map, once it is compiled."""

import statistics
import sys
import timeit

from multiq.explain.measuring import Measure
from multiq.explain.planes import game_plane
from multiq.explain.subject import Subject

subject = Subject(sys.argv[1])
measure, policy = Measure(subject, game_plane(subject, None, {}), "value"), subject.agent.policy
measure(policy)
print(statistics.median(timeit.repeat(lambda: measure(policy), number=1)))
