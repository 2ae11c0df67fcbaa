"""From a shuffled table to ``X`` and ``y``, imputed and scaled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.speed.case import Case
from skclinrl import CarryForwardImputer, SigmaScaler, make_trajectories

FEATURES = [f"feature_{i}" for i in range(18)]
ACTIONS = [f"decision_{i}" for i in range(7)]


def make_table(n_rows: int) -> pd.DataFrame:
    """Episodes of about 101 rows, with features that are missing on 5% to 90% of them."""
    rng = np.random.default_rng(0)
    values = rng.normal(80, 15, (n_rows, len(FEATURES))).round(1)
    values[rng.random(values.shape) < np.linspace(0.05, 0.9, len(FEATURES))] = np.nan
    table = pd.DataFrame(values, columns=FEATURES)
    table[ACTIONS] = (rng.random((n_rows, len(ACTIONS))) < 0.2).astype(int)
    stays = np.sort(rng.integers(max(2, n_rows // 101), size=n_rows))
    table = table.assign(stay=200_000 + stays, reward=rng.normal(size=n_rows))
    table["hour"] = table.groupby("stay").cumcount()
    return table.sample(frac=1, random_state=0, ignore_index=True).copy()


def with_skclinrl(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    X, y = make_trajectories(table, episode="stay", time="hour", action=ACTIONS, reward="reward")
    return make_pipeline(CarryForwardImputer(), SigmaScaler()).fit_transform(X).to_numpy(), y


def with_pandas(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """The same steps with no validation, and with the actions left as seven columns."""
    table = table.sort_values(["stay", "hour"])
    filled = table.groupby("stay")[FEATURES].ffill().fillna(table[FEATURES].median())
    return StandardScaler().fit_transform(filled), table[[*ACTIONS, "reward"]]


def agree(ours: tuple, theirs: tuple) -> str:
    np.testing.assert_array_equal(ours[1]["reward"], theirs[1]["reward"])
    error = np.abs(3 * ours[0] - theirs[0]).max()
    if not error < 1e-9:
        raise AssertionError(f"Scaled features differ by {error:.1e}.")
    return f"features within {error:.0e}"


def cases(scale: float = 1.0) -> Iterator[Case]:
    for n_rows in (max(2000, round(450_000 * scale)), 2000):
        table = make_table(n_rows)
        yield Case(
            f"Table to X and y, imputed and scaled ({n_rows:,} rows)",
            "pandas sort, grouped ffill and StandardScaler",
            1.0,
            lambda table=table: with_skclinrl(table),
            lambda table=table: with_pandas(table),
            agree,
        )
