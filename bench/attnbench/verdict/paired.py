"""Two sides that took turns. Ratios are natural logs of head / base, one for each process pair.

Two processes that run the same code differ by a constant which more samples do not remove, so
the pair is the unit. A few pairs say little about their own spread. They borrow it from what is
usual for a timer and a duration, and the run's own noise can only widen that.

The test is Student's t, which assumes that pairs are independent and roughly normal. The spread is
the largest of four: the usual one, what the rounds' scatter implies, that of the run's cases of
like duration, and the case's own. The further the run exceeds the usual spread, the fewer degrees
of freedom it gets. The gate looks again after each pair, so the error rates are divided over all
looks, and that of a false red also over all cases and both times (device and host).

Red must also pass a plain t-test on the case's own pairs. On a noisy machine a few pairs can agree
by luck, and the usual spread would then vouch for them. The plain test holds at any noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median
from typing import Literal, NamedTuple

from scipy.special import chdtri, stdtrit

from attnbench.core.pairs import MAX_PAIRS, MEDIAN_EFFICIENCY, Summary

FALSE_RED_RATE = 0.001  # for a whole gate: every case, metric and look
FALSE_GREEN_RATE = 0.05  # for a case at twice its threshold, over every look
PAIRS_FOR_GREEN = 2
PAIRS_FOR_RED = 3

# Usual spreads between pairs (a GPU's are in `noise`), and the freedom that they are worth.
CPU_SPREAD = 0.07
HOST_TIME_SPREAD = 0.10
PRIOR_FREEDOM = 30
ERRATIC = 3  # times the usual spread and the other cases', from which a case is judged alone

Finding = Literal["within", "beyond", "doubtful"]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    mean: float
    error: float  # the standard error of `mean`
    freedom: float
    pairs: int
    own_spread: float  # between this case's pairs
    most_pairs: int = MAX_PAIRS  # that it could have been given

    @property
    def low(self) -> float:
        return self.mean - self.margin(FALSE_GREEN_RATE)

    @property
    def high(self) -> float:
        return self.mean + self.margin(FALSE_GREEN_RATE)

    def margin(self, rate: float) -> float:
        """The distance that `mean` strays beyond, on one side and at any look, at this rate."""
        return self._critical_t(self.freedom, rate) * self.error

    def red_margin(self, tests: int, pairs: int | None = None) -> float:
        """How far beyond its limit a case must be, once its own spread rests on `pairs`."""
        rate, pairs = FALSE_RED_RATE / tests, pairs or self.most_pairs
        plain = self._critical_t(pairs - 1, rate) * self.own_spread / math.sqrt(pairs)
        return max(self.margin(rate), plain)

    def _critical_t(self, freedom: float, rate: float) -> float:
        looks = self.most_pairs - PAIRS_FOR_GREEN + 1
        return -float(stdtrit(freedom, rate / looks))


def compare(estimate: Estimate, *, limit: float, ruled_out: float, tests: int) -> Finding:
    """The gate's rule. `limit` and `ruled_out` are slowdowns: 0.02 and 0.04 for a 2% threshold."""
    excess = estimate.mean - math.log1p(limit)
    if excess > 0:
        pairs = estimate.pairs
        proven = pairs >= PAIRS_FOR_RED and excess > estimate.red_margin(tests, pairs)
        return "beyond" if proven else "doubtful"
    cleared = estimate.pairs >= PAIRS_FOR_GREEN and estimate.high < math.log1p(ruled_out)
    return "within" if cleared else "doubtful"


def estimate_peers(peers: Sequence[Sequence[Summary]], usual_spread: float) -> list[Estimate]:
    """Estimates cases that should be about equally noisy, given each one's pairs."""
    variances = [_variance([pair.log_ratio for pair in pairs]) for pairs in peers]
    # Scaled so that each is as likely to lie above the truth as below: their median is then
    # fair, and one erratic case does not widen every interval.
    witnesses = {
        index: _Opinion(own.variance / _median_shortfall(own.freedom), own.freedom)
        for index, own in enumerate(variances)
        if own.freedom
    }
    estimates = []
    for index, (pairs, own) in enumerate(zip(peers, variances, strict=True)):
        others = [witness for other, witness in witnesses.items() if other != index]
        scatter = _Opinion(
            fmean(pair.scatter for pair in pairs), sum(pair.scatter_freedom for pair in pairs)
        )
        usual = _Opinion(usual_spread**2, PRIOR_FREEDOM)
        widest = _widest(usual, scatter, _pooled(own, others, usual), own)
        estimates.append(
            Estimate(
                mean=fmean(pair.log_ratio for pair in pairs),
                error=math.sqrt(widest.variance / len(pairs)),
                freedom=widest.freedom,
                pairs=len(pairs),
                own_spread=math.sqrt(own.variance),
            )
        )
    return estimates


class _Opinion(NamedTuple):
    """Of the variance between pairs."""

    variance: float
    freedom: float


def _pooled(own: _Opinion, others: Sequence[_Opinion], usual: _Opinion) -> _Opinion:
    if not others:
        return own
    theirs = median(other.variance for other in others)
    if own.variance > ERRATIC**2 * max(theirs, usual.variance):
        return own  # quiet cases say nothing of its spread
    weight = sum(other.freedom for other in others) * MEDIAN_EFFICIENCY
    freedom = weight + own.freedom
    return _Opinion((weight * theirs + own.freedom * own.variance) / freedom, freedom)


def _widest(*opinions: _Opinion) -> _Opinion:
    """The largest variance, with Satterthwaite's degrees of freedom.

    Each opinion vouches only for what it adds to those before it. So on a machine far noisier
    than usual the prior's freedom counts for nothing, and the test becomes a plain t-test.
    """
    total = uncertainty = 0.0
    for variance, freedom in opinions:
        if variance > total:
            uncertainty += (variance - total) ** 2 / freedom
            total = variance
    return _Opinion(total, total**2 / uncertainty)


def _variance(values: Sequence[float]) -> _Opinion:
    mean, freedom = fmean(values), len(values) - 1
    return _Opinion(sum((value - mean) ** 2 for value in values) / max(1, freedom), freedom)


@cache
def _median_shortfall(freedom: float) -> float:
    """The median of a sample variance, as a share of the true one."""
    return float(chdtri(freedom, 0.5)) / freedom
