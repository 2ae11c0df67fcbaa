"""How far each of many candidate policies departs from a starting policy, in one pass."""

from functools import partial

import numpy as np

from skclinrl._typing import Array
from skclinrl.learners.search.heads import Distribution, Head
from skclinrl.learners.search.likelihood import Decisions, Parameters

#: Rows times candidates in a tile whose working arrays stay in a core's cache.
_TILE_VALUES = 9216
#: Summing over all combinations of the sigmoids pays while this share of them are actions.
_MIN_FILL = 1 / 8


def _sum_over_actions(head: Head, proba: Array, logits: Array) -> Array:
    """For each row and candidate, the sum over actions of ``proba`` times exp(the action's logit).

    ``proba`` is (n, n_actions) and ``logits`` is (n_logits, n, n_candidates).
    """
    plain_softmax = head.n_logits > 1 and not head.columns.any()
    odds = np.exp(logits if plain_softmax else np.tensordot(head.codes, logits, 1))
    return (proba[:, None] @ odds.transpose(1, 0, 2))[:, 0]


def _action_of_combinations(head: Head) -> Array:
    """The action of each combination of the binary decisions, in binary order, or -1 if none."""
    actions = np.full(2**head.n_logits, -1)
    actions[head.codes.astype(np.intp) @ 2 ** np.arange(head.n_logits)] = range(len(head.codes))
    return actions


def _sum_over_sigmoids(actions: Array, proba: Array, logits: Array) -> Array:
    """The same sum for binary decisions, with an exponential per decision instead of per action.

    The sum is a polynomial in the odds. A small matrix product per row takes care of half of its
    variables, and Horner's rule of the rest. ``actions`` is from :func:`_action_of_combinations`.
    """
    n_logits, *shape = logits.shape
    n_low = (n_logits + 1) // 2
    odds = np.exp(logits)
    table = proba.take(actions, axis=1, mode="clip")  # gathering is twice as fast as scattering
    table *= (actions >= 0).astype(np.float32)
    products = np.empty((2**n_low, *shape), np.float32)
    products[0] = 1
    for bit in range(n_low):
        np.multiply(products[: 2**bit], odds[bit], out=products[2**bit : 2 ** (bit + 1)])
    sums = np.empty((2 ** (n_logits - n_low), *shape), np.float32)
    table = table.reshape(len(proba), len(sums), len(products))
    np.matmul(table, products.transpose(1, 0, 2), out=sums.transpose(1, 0, 2))
    for bit in reversed(range(n_low, n_logits)):
        sums, taken = sums[: len(sums) // 2], sums[len(sums) // 2 :]
        taken *= odds[bit]
        sums += taken
    return sums[0]


class Departures:
    """Log ratios to ``start``, on logged decisions, of policies that tilt its coefficients."""

    def __init__(self, decisions: Decisions, start: Parameters):
        self._head = head = decisions.head
        self._features = decisions.features
        self._chosen = head.codes[decisions.actions].T
        self._proba = np.empty((len(decisions), len(head.classes)), np.float32)
        self._doses = np.empty((3, head.n_doses, len(decisions), 1), np.float32)

        def keep(rows: slice, tile: Decisions, policy: Distribution) -> None:
            self._proba[rows] = policy.proba.T
            precision = np.exp(-policy.log_spread) * policy.varies
            self._doses[:, :, rows, 0] = policy.deviations(tile.doses), precision, policy.varies

        decisions.map(keep, start)
        binary = head.sigmoids.all() and len(head.classes) >= _MIN_FILL * 2**head.n_logits
        self._normaliser = (
            partial(_sum_over_sigmoids, _action_of_combinations(head))
            if binary and head.n_logits > 1
            else partial(_sum_over_actions, head)
        )

    def log_ratios(self, tilts: Array, rows: slice) -> Array:
        """Shape (n_rows, n_candidates), for ``tilts`` (n_candidates, n_outputs, n_features).

        Odds beyond single precision give NaN.
        """
        tilts = np.ascontiguousarray(tilts.transpose(1, 0, 2), dtype=np.float32)
        ratios = np.zeros((rows.stop - rows.start, tilts.shape[1]), np.float32)
        size = int(np.clip(_TILE_VALUES // tilts.shape[1], 64, 1024))
        for first in range(rows.start, rows.stop, size):
            tile = slice(first, min(first + size, rows.stop))
            self._add_ratios(tilts, tile, ratios[first - rows.start :][:size])
        ratios[np.isinf(ratios)] = np.nan
        return ratios

    def _add_ratios(self, tilts: Array, rows: slice, ratios: Array) -> None:
        head = self._head
        # One product with the rows last, and a copy, is faster than a thin product per output.
        outputs = tilts.reshape(-1, tilts.shape[2]) @ self._features[rows].T
        outputs = outputs.reshape(*tilts.shape[:2], len(ratios)).transpose(0, 2, 1).copy()
        if head.n_logits:
            logits = outputs[: head.n_logits]
            ratios += (self._chosen[:, rows].T[:, None] @ logits.transpose(1, 0, 2))[:, 0]
            ratios -= np.log(self._normaliser(self._proba[rows], logits))
        if head.n_doses:
            shift, widening = outputs[head.n_logits :].reshape(2, head.n_doses, *ratios.shape)
            deviations, precision, varies = self._doses[:, :, rows]
            moved = (deviations - shift * precision) * np.exp(-widening)
            ratios += (0.5 * (deviations**2 - moved**2) - widening * varies).sum(axis=0)
