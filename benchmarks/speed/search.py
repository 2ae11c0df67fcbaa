"""One generation of policy search, beside cma calling a NumPy objective once per candidate."""

from collections.abc import Iterator

import numpy as np

from benchmarks.speed.case import Case
from skclinrl import CarryForwardImputer, CMAESPolicySearch
from skclinrl.datasets import make_ventilation
from skclinrl.learners.search.evolution import make_strategy


def cases(scale: float = 1.0) -> Iterator[Case]:
    X, y = make_ventilation(max(30, int(4436 * scale)), random_state=0)
    search = CMAESPolicySearch(objective="wis", validation_fraction=0)
    rng = np.random.default_rng(0)
    log = search._read_log(CarryForwardImputer().fit_transform(X), y, rng)
    space, objective, _ = search._pose(log, rng)

    # The peer gets the same head start: single precision, and all that no candidate changes.
    features, codes = log.decisions.features, log.decisions.head.codes
    start = np.vstack(log.decisions.map(lambda _, __, policy: policy.proba.T, log.start)).copy("C")
    chosen = codes[log.decisions.actions]

    def one_candidate(tilt):
        logits = features @ tilt.T.astype(np.float32)
        odds = logits @ codes.T
        np.exp(odds, out=odds)
        log_ratios = np.einsum("ij,ij->i", logits, chosen)
        log_ratios -= np.log(np.einsum("ij,ij->i", odds, start))
        log_weights = np.add.reduceat(log_ratios + log.log_mismatch, objective.offsets[:-1])
        return np.average(objective.returns, weights=np.exp(log_weights - log_weights.max()))

    def generation(score_all):
        strategy = make_strategy(
            space.size, search.sigma, search.population_size, np.random.default_rng(1)
        )
        points = strategy.ask()
        scores = np.asarray(score_all(space.tilts(np.array(points))))
        strategy.tell(points, (-scores).tolist())
        return scores

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        return f"scores within {np.abs(ours - theirs).max():.0e}"

    yield Case(
        "One generation of policy search",
        "cma with a NumPy objective",
        4,
        lambda: generation(objective),
        lambda: generation(lambda tilts: [one_candidate(tilt) for tilt in tilts]),
        agree,
    )
