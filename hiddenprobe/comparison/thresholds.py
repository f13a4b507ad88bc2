"""What strangers get. Two networks are relatives if a witness gives them more than that.

Each limit is set so that, by the model of strangers here, a whole comparison has at most the chance
FALSE_ALARM of calling any two of them relatives. So the limits rise with the number of pairs.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.similarity import measure
from hiddenprobe.comparison.weight_similarity import WeightMatch, match_weights

FALSE_ALARM = 0.01
# Trained strangers are not quite random. Their standard deviations are never taken to be less than these.
MIN_WEIGHT_SPREAD, MIN_KINSHIP_SPREAD = 0.02, 0.04
MIN_UNIT_SPREAD = 0.3  # of one unit's mismatch, as a fraction of its mean
# The least centre and spread for fine-tunes of one base, among which strangers reach a kinship of 0.3.
WITH_BASE = 0.15, 0.06
UNMEASURED = 0.0, 0.0
SAMPLED_PAIRS, MIN_STRANGERS = 400, 30
MAX_STRANGER_KINSHIP = 0.5  # above which a pair with unlike weights is taken for a reordered relative


class Strangers(NamedTuple):
    """The model of strangers in one comparison."""

    chance: float  # of a false alarm, for one pair and one witness
    deviations: float  # the same, in standard deviations of a normal distribution
    measured: tuple[float, float] = UNMEASURED  # the centre and the spread of its own strangers' kinship

    @classmethod
    def among(cls, members: Sequence[Member]) -> "Strangers":
        chance = FALSE_ALARM / 2 / max(1, math.comb(len(members), 2))
        modelled = cls(chance, -NormalDist().inv_cdf(chance))
        return modelled._replace(measured=_kinship_of_strangers(members, modelled))

    def weight_limit(self, match: WeightMatch) -> float:
        """A stranger's units come in another order, which makes its samples point in a random direction.

        In d dimensions such a direction has a correlation above r with a chance below (1 - r²) ** (d / 2).
        """
        limit = 0.0
        if match.freedom:
            surprise = match.log_choices - math.log(self.chance)
            limit = match.share * math.sqrt(-math.expm1(-2 * surprise / match.freedom))
        return max(limit, self.deviations * MIN_WEIGHT_SPREAD)

    def kinship_limit(self, own: Member, other: Member) -> float:
        """Even two networks show how chance varies: by how well each unit matches the rest of its layer."""
        if 1 in (len(own.fingerprint.matrices), len(other.fingerprint.matrices)):
            return 1.0  # linear models that learn one task end up with the same units
        first, second = own.signature, other.signature
        chance, variance = first.chance + second.chance, first.chance_variance + second.chance_variance
        centre, spread = map(max, self.measured, WITH_BASE if first.has_base else (0, MIN_KINSHIP_SPREAD))
        # A match is counted from both sides, which doubles the variance.
        of_units = math.sqrt(2 * variance) / chance if chance else math.inf
        of_few_units = MIN_UNIT_SPREAD * math.sqrt(2 / max(1, first.live_units + second.live_units))
        return min(1.0, centre + self.deviations * max(spread, of_units, of_few_units))


def _kinship_of_strangers(members: Sequence[Member], modelled: Strangers) -> tuple[float, float]:
    """Measure random pairs whose weights show no sign of kinship, if there are enough."""
    running = [member for member in members if member.has_responses and member.fingerprint.matrices]
    running.sort(key=lambda member: int(member.fingerprint.digests.sum()))  # so that their order is nothing
    if len(running) < 2:
        return UNMEASURED
    drawn = np.sort(np.random.default_rng(0).integers(len(running), size=(SAMPLED_PAIRS, 2)))
    firsts, seconds = [], []
    for first, second in np.unique(drawn[drawn[:, 0] != drawn[:, 1]], axis=0):
        match = match_weights(running[first].fingerprint, running[second].fingerprint)
        if match.correlation <= modelled.weight_limit(match):
            firsts.append(running[first].signature)
            seconds.append(running[second].signature)
    if len(firsts) < MIN_STRANGERS:
        return UNMEASURED
    kinships = measure(firsts, seconds).kinship
    kinships = kinships[kinships < MAX_STRANGER_KINSHIP]
    if len(kinships) < MIN_STRANGERS:
        return UNMEASURED
    median, upper = np.quantile(kinships, [0.5, NormalDist().cdf(2)])  # most are 0, so only the tail tells
    return float(median), float(upper - median) / 2
