"""One call from a result to a page that a clinician can read."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from skclinrl._typing import Seed
from skclinrl.evaluation import PolicyEvaluation
from skclinrl.reporting.evaluation_report import evaluation_sections
from skclinrl.reporting.inputs import policy_of
from skclinrl.reporting.markup import page
from skclinrl.reporting.trial_report import trial_sections
from skclinrl.trajectories.policies import final_step


def write_report(
    subject: Any,
    path: str | PathLike[str],
    X: Any = None,
    y: pd.DataFrame | None = None,
    *,
    estimator: Any = None,
    behavior_policy: Any = None,
    groups: Any = None,
    title: str | None = None,
    random_state: Seed = 0,
) -> Path:
    """Write a self-contained HTML report on a policy's evaluation, or on a trial.

    The verdict comes first, then the cohort, the estimates, the diagnostics, the assumptions and
    the settings. The page loads nothing, and holds no ids, dates or paths; it does show the names
    of features, actions, rewards and groups. Its figures need the ``plot`` extra.

    Parameters
    ----------
    subject : PolicyEvaluation or fitted MultiRewardQLearner
        The learner may be in a Pipeline, a search or a :class:`WISEvaluator`.
    path : path
        A file that is already there is replaced.
    X : DataFrame, optional
        For a trial: the patients to summarise.
    y : DataFrame, optional
        For a trial with two rewards: if ``X`` and ``y`` are held out, the report also estimates
        each reward under the model's choices. An evaluator checks that they are.
    estimator : WISEvaluator, optional
        For an evaluation: the evaluator that made it, so that the policy's parameters are recorded.
    behavior_policy : estimator, optional
        For an evaluation: the model given to :func:`cross_fit_propensity`, to be recorded too.
    groups : column name, Series or array-like of shape (n_rows,), optional
        For a trial: the groups of the :func:`decision_aid`.
    title : str, optional
    random_state : int, default=0
        For resampling. The same inputs give the same file.

    Returns
    -------
    Path

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from skclinrl import MultiRewardQLearner
    >>> from skclinrl.datasets import make_catie_like
    >>> X, y = make_catie_like(300, random_state=0)
    >>> model = MultiRewardQLearner().fit(X, y)
    >>> with TemporaryDirectory() as folder:
    ...     text = write_report(model, f"{folder}/trial.html", X).read_text("utf-8")
    >>> "depends on what matters most to the patient" in text
    True
    """
    if isinstance(subject, PolicyEvaluation):
        if X is not None or y is not None or groups is not None:
            raise ValueError("X, y and groups are for a trial's report; an evaluation needs none.")
        default, sections = (
            "Policy evaluation",
            evaluation_sections(subject, estimator, behavior_policy, random_state),
        )
    elif hasattr(final_step(policy_of(subject))[0], "preference_ranges"):
        if X is None or estimator is not None or behavior_policy is not None:
            raise ValueError(
                "For a trial, call write_report(model, path, X). estimator and behavior_policy "
                "are for an evaluation's report."
            )
        default, sections = "Trial analysis", trial_sections(subject, X, y, groups, random_state)
    else:
        raise TypeError(
            "write_report needs the result of evaluator.evaluate(X, y), or a fitted "
            f"MultiRewardQLearner; got {type(subject).__name__}."
        )
    path = Path(path).expanduser()
    # Encoding first means that a failure leaves an earlier report as it was.
    path.write_bytes(page(title or default, *sections).encode("utf-8"))
    return path
