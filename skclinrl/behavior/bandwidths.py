"""Learn a KDE's smoothing by stochastic gradients of its leave-patients-out likelihood."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from skclinrl._runtime import map_tiles, progress
from skclinrl._typing import Array
from skclinrl.behavior.decisions import Decisions
from skclinrl.behavior.kernel_sums import point_terms, query_terms
from skclinrl.behavior.panels import Panels

_BATCH = 64  # decisions in a block; a step takes two blocks
_MAX_POINTS = 8_000  # the neighbours that a block meets
_MAX_ROWS = 500_000  # beyond this, bandwidths are learnt on a sample
MAX_ITER = 500
_RATE = 1.2  # over the square root of the number of steps
# Scales are learnt as sinh(angle) per standard deviation: linear near 0, where a feature drops
# out, and logarithmic for narrow kernels.
_ANGLES = (0.01, np.arcsinh(50.0))
_DROPPED = 0.03
_MAX_SHARPNESS = 30.0


@dataclass(frozen=True)
class Smoothing:
    """A KDE's parameters. NaN marks those that are still to be learnt."""

    scales: Array  # reciprocal bandwidth of each state column, then of each dose
    leak: float  # Aitchison and Aitken's lambda for the action
    sharpness: float


@dataclass(frozen=True)
class Block:
    """Decisions to predict, and the weighted decisions, sorted by action, to predict from."""

    queries: Array
    points: Array
    log_weights: Array


def sharpen(log_sums: Array, log_counts: Array, sharpness: float) -> Array:
    """Each action's share, after raising its kernel density to the power ``sharpness``."""
    logs = sharpness * (log_sums - log_sums.max(axis=1, keepdims=True))
    logs += (1 - sharpness) * log_counts
    logs -= logs.max(axis=1, keepdims=True)
    shares = np.exp(logs, out=logs)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def action_kernel(same: Array, leak: float, n_actions: int) -> Array:
    """Aitchison and Aitken's weight, for a share ``same`` of neighbours with the same action."""
    other = leak / max(n_actions - 1, 1)
    return other + (1 - leak - other) * same


class Likelihood:
    """Log-likelihood of decisions when each is predicted from the other patients' alone."""

    def __init__(self, values: Array, decisions: Decisions):
        self.values = values  # standardised states, then doses
        self.n_states = values.shape[1] - len(decisions.dose_names)
        self.actions = decisions.actions
        self.counts = np.bincount(self.actions)
        lone = decisions.n_patients == 1
        self.owners = (np.arange(len(values)) if lone else decisions.patients).astype(np.int32)

    def _log_sums(self, block: Block, scales: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Log kernel sums by action, and the map from a gradient in them to one in ``scales``."""
        queries, points = (
            self.values[rows, : len(scales)] for rows in (block.queries, block.points)
        )
        single = scales.astype(np.float32)
        kernel = query_terms(queries * single) @ point_terms(points * single, block.log_weights).T
        kernel[self.owners[block.queries, None] == self.owners[block.points]] = -1e30
        peaks = kernel.max(axis=1, keepdims=True)
        kernel -= peaks
        np.exp(kernel.clip(-60, 0, out=kernel), out=kernel)
        sizes = np.bincount(self.actions[block.points])
        sums = np.add.reduceat(kernel, np.cumsum(sizes) - sizes, axis=1)

        def pull_back(gradient: Array) -> Array:
            pairs = np.repeat((gradient / sums).astype(np.float32), sizes, axis=1)
            pairs *= kernel
            cross = (queries * (pairs @ points)).sum(axis=0)
            squares = gradient.sum(axis=1) @ queries**2 + pairs.sum(axis=0) @ points**2
            return scales * (2 * cross - squares)

        return np.log(sums, dtype=float) + peaks, pull_back

    def gradient(self, block: Block, smoothing: Smoothing) -> Array:
        """Gradient of the block's total in the scales, the leak and the sharpness, joined."""
        scales, leak, sharpness = smoothing.scales, smoothing.leak, smoothing.sharpness
        n_actions = len(self.counts)
        logged = self.actions[block.queries, None] == np.arange(n_actions)
        log_counts = np.log(self.counts)
        log_sums, pull_back = self._log_sums(block, scales[: self.n_states])
        shares = sharpen(log_sums, log_counts, sharpness)
        gradient = np.zeros(len(scales) + 2)
        joint = shares
        if self.n_states < len(scales):  # the density is a ratio of two kernel sums
            joint_log_sums, joint_pull_back = self._log_sums(block, scales)
            joint = sharpen(joint_log_sums, log_counts, 1.0)
        credit = joint * action_kernel(logged, leak, n_actions)
        likelihood = credit.sum(axis=1, keepdims=True)
        credit /= likelihood
        if self.n_states < len(scales):
            gradient[:-2] = joint_pull_back(credit)
            gradient[self.n_states : -2] += len(logged) / scales[self.n_states :]
            gradient[: self.n_states] -= pull_back(shares)
        else:
            gradient[:-2] = pull_back(sharpness * (credit - shares))
            gradient[-1] = ((credit - shares) * (log_sums - log_counts)).sum()
        same = joint[logged]
        gradient[-2] = (((1 - same) / max(n_actions - 1, 1) - same) / likelihood[:, 0]).sum()
        return gradient

    def sampled_blocks(self, rng: np.random.Generator) -> Iterator[Block]:
        """Random decisions, against all the others or a sample that keeps every action."""
        order = rng.permutation(len(self.actions))
        order = order[np.argsort(self.actions[order], kind="stable")]
        kept = np.ceil(self.counts * min(1, _MAX_POINTS / len(order))).astype(int)
        ranks = np.arange(len(order)) - np.repeat(np.cumsum(self.counts) - self.counts, self.counts)
        points = order[ranks < np.repeat(kept, self.counts)]
        log_weights = np.repeat(np.log(self.counts / kept), kept).astype(np.float32)
        while True:
            for queries in np.array_split(rng.permutation(order), -(-len(order) // _BATCH)):
                yield Block(queries, points, log_weights)

    def panel_blocks(self, scales: Array, rng: np.random.Generator) -> Iterator[Block]:
        """Decisions of one region at a time, against a panel that stands for all the others."""
        order = np.argsort(self.actions, kind="stable")
        points = self.values[order, : self.n_states] * scales[: self.n_states].astype(np.float32)
        panels = Panels(points, np.zeros(len(order)), self.actions[order], rng, 128, _MAX_POINTS)
        regions = panels.group(points)
        sizes = np.array([len(positions) for _, positions in regions])
        while True:
            region, positions = regions[rng.choice(len(regions), p=sizes / sizes.sum())]
            queries = order[rng.choice(positions, _BATCH)]
            yield Block(queries, order[panels.members[region]], panels.log_weights[region])


class Standardiser:
    """Centres columns and gives them units that a few wild readings do not move."""

    def __init__(self, values: Array, ties: Array):
        sample = values[:: 1 + len(values) // 20_000]
        low, self.centre, high = np.quantile(sample, [0.01, 0.5, 0.99], axis=0)
        units = (sample.clip(low, high) - self.centre).std(axis=0)
        flat = low == high
        units[flat] = np.abs(values[:, flat] - self.centre[flat]).max(axis=0) / 10
        units[np.bincount(ties)[ties] > 1] = 0.5  # the indicators of one categorical feature
        self.constant, self.units = units == 0, np.where(units > 0, units, 1)

    def __call__(self, values: Array) -> Array:
        reach = 100 * self.units
        return ((values - self.centre).clip(-reach, reach) / self.units).astype(np.float32)


class _Coordinates:
    """Unconstrained coordinates: an angle per feature, the leak's logit, the log sharpness."""

    def __init__(self, given: Smoothing, ties: Array, n_states: int, n_rows: int, n_actions: int):
        self.given, self.ties, self.n_actions = given, ties, n_actions
        self.max_leak = 1 - 1 / n_actions
        n_angles = ties[-1] + 1
        self.is_state = np.arange(n_angles + 2) <= ties[n_states - 1]
        self.start = np.append(
            np.where(self.is_state[:-2], min(0.8, 2 / n_angles**0.5), 1.5), [-4, 0]
        )
        # The leak stays above half a decision's worth, so that no action becomes impossible.
        self.low = np.append(np.full(n_angles, _ANGLES[0]), [logit(0.5 / (n_rows + 1)), 0])
        self.high = np.append(np.full(n_angles, _ANGLES[1]), [8, np.log(_MAX_SHARPNESS)])

    def smoothing(self, position: Array) -> Smoothing:
        given = np.append(self.given.scales, [self.given.leak, self.given.sharpness])
        learnt = [self.max_leak * expit(position[-2]), np.exp(position[-1])]
        merged = np.where(np.isnan(given), np.append(np.sinh(position[self.ties]), learnt), given)
        return Smoothing(merged[:-2], float(merged[-2]), float(merged[-1]))

    def chain(self, position: Array, gradient: Array) -> Array:
        angles = np.bincount(self.ties, gradient[:-2]) * np.cosh(position[:-2])
        leak = gradient[-2] * self.max_leak * expit(position[-2]) * expit(-position[-2])
        return np.append(angles, [leak, gradient[-1] * np.exp(position[-1])])


def _ascend(
    likelihood: Likelihood,
    coordinates: _Coordinates,
    position: Array,
    blocks: Iterator[Block],
    rates: Array,
    verbose: bool | int,
) -> Array:
    """Adam's steps at the given rates."""
    # Each feature has to earn its place, as it would under Akaike's criterion.
    toll = 2 * coordinates.is_state / len(likelihood.values)
    mean, square = np.zeros_like(position), np.zeros_like(position)
    for step, rate in enumerate(progress(rates, "Bandwidths", verbose), 1):
        pair, smoothing = (next(blocks), next(blocks)), coordinates.smoothing(position)
        gradient = coordinates.chain(position, _mean_gradient(likelihood, pair, smoothing)) - toll
        mean += (gradient - mean) * max(0.2, 1 / step)
        square += (gradient**2 - square) * max(0.03, 1 / step)
        position = position + rate * mean / (np.sqrt(square) + 1e-9)
        position = position.clip(coordinates.low, coordinates.high)
    return position


def _mean_gradient(
    likelihood: Likelihood, blocks: tuple[Block, ...], smoothing: Smoothing
) -> Array:
    def total(tile: slice) -> Array:
        return np.sum([likelihood.gradient(block, smoothing) for block in blocks[tile]], axis=0)

    per_thread = 1 if len(blocks[0].points) > _MAX_POINTS / 2 else len(blocks)
    totals = map_tiles(total, len(blocks), per_thread)
    return np.sum(totals, axis=0) / sum(len(block.queries) for block in blocks)


def learn_smoothing(
    states: Array,
    decisions: Decisions,
    given: Smoothing,
    ties: Array,
    max_iter: int,
    rng: np.random.Generator,
    verbose: bool | int = False,
) -> tuple[Smoothing, int]:
    """Fill in the NaNs of ``given``, and say how many steps that took.

    Columns with the same number in ``ties`` share a scale. The first steps compare decisions
    with a sample of the others. With more rows than that sample holds, the later steps use panels
    that stand for them all, since more neighbours call for narrower kernels.
    """
    if not np.isnan([*given.scales, given.leak, given.sharpness]).any():
        return given, 0
    n_actions = len(decisions.classes)
    if len(decisions) > _MAX_ROWS:
        keep = rng.random(len(decisions)) < _MAX_ROWS / len(decisions)
        keep[np.unique(decisions.actions, return_index=True)[1]] = True
        states, decisions = states[keep], decisions.subset(keep)
    values = np.hstack([states, decisions.doses])
    standardise = Standardiser(values, ties)
    values, units, constant = standardise(values), standardise.units, standardise.constant
    n_states, learnt = states.shape[1], np.isnan(given.scales)
    is_state = np.arange(len(units)) < n_states
    standard = replace(given, scales=np.minimum(given.scales * units, 1e4))
    likelihood = Likelihood(values, decisions)
    coordinates = _Coordinates(standard, ties, n_states, len(values), n_actions)

    # Small data need no more steps than make a few passes over them.
    n_steps = min(max_iter, 50 + len(values) // 100) if len(values) > 1 else 0
    rates = _RATE * np.linspace(2, 0, n_steps + 1)[:-1].clip(max=1) / np.sqrt(max(n_steps, 25))
    n_early = n_steps if len(values) <= 2 * _MAX_POINTS else n_steps * 2 // 5
    blocks = likelihood.sampled_blocks(rng)
    position = _ascend(likelihood, coordinates, coordinates.start, blocks, rates[:n_early], verbose)
    if n_early < n_steps:
        blocks = likelihood.panel_blocks(coordinates.smoothing(position).scales, rng)
        position = _ascend(likelihood, coordinates, position, blocks, rates[n_early:], verbose)

    found = coordinates.smoothing(position)
    dropped = is_state & (constant | (found.scales * found.sharpness**0.5 < _DROPPED))
    scales = np.where(dropped, 0, found.scales / units)
    return replace(found, scales=np.where(learnt, scales, given.scales)), n_steps
