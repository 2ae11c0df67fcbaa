"""The report on a trial with several rewards."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skclinrl._typing import Seed
from skclinrl.evaluation import trace_preferences
from skclinrl.reporting.choices import PreferenceValueDisplay, aid_choices
from skclinrl.reporting.inputs import StageRows
from skclinrl.reporting.labels import action_names
from skclinrl.reporting.markup import (
    Figure,
    Html,
    bullets,
    facts,
    figures,
    join,
    note,
    section,
    table,
    tag,
)
from skclinrl.reporting.provenance import settings_section
from skclinrl.reporting.tradeoffs import (
    PreferenceCurveDisplay,
    PreferenceRangeDisplay,
    RewardPlaneDisplay,
)
from skclinrl.trajectories.schema import level_codes
from skclinrl.trajectories.view import read_episodes

MAX_STAGES = 10
_CONFIDENCE_LEVEL = 0.95
_MIN_PER_GROUP = 5


class _Stage:
    """One decision: its patients, and the aid for all of them together and by group."""

    def __init__(self, model: Any, rows: StageRows, groups: Any, random_state: Seed):
        self.model, self.rows, self.groups = model, rows, groups
        self.has_intervals = rows.learner.regressor is None
        level = _CONFIDENCE_LEVEL if self.has_intervals else None
        aid = partial(aid_choices, model, rows, confidence_level=level, random_state=random_state)
        self.comparable = bool(np.isfinite(rows.ask("q_values")).all().any())
        self.overall = aid(None) if self.comparable else None
        self.by_group = None
        # A late stage may have too few patients left to be told apart by group.
        if groups is not None and _are_groups(rows, groups):
            self.by_group = aid(groups)

    def estimates(self) -> Html:
        heading = tag("h3", f"Decision {self.rows.stage + 1}")
        aids = [aid for aid in (self.overall, self.by_group) if aid is not None]
        if not aids:
            advice = "No treatment is open to all these patients. Pass groups that share one."
            return join([heading, note(advice)])
        header = [aids[-1].index.name, *(f"{name}: {how}" for name, how in aids[0].columns)]
        lines = [[name, *map(" or ".join, cells)] for aid in aids for name, cells in aid.iterrows()]
        return join([heading, table(header, lines), figures(self._figures())])

    def _figures(self) -> list[Figure]:
        n_rewards = len(self.rows.learner.reward_names_)
        plots: list[Figure] = []

        def add(caption: str, display: Any, *arguments: Any) -> None:
            draw = partial(display.from_estimator, self.model, self.rows.X, *arguments)
            plots.append((caption, partial(draw, stage=self.rows.stage)))

        if self.comparable and self.has_intervals and n_rewards > 1:
            caption = "What each treatment gives on average. Up and to the right is better."
            add(caption, RewardPlaneDisplay)
        if self.comparable and n_rewards == 2:
            caption = "Each treatment's worth at every preference. The highest line is the best."
            add(caption, PreferenceCurveDisplay)
        if self.by_group is not None and n_rewards == 2:
            caption = "The treatment estimated to be best, by group. Its edges are uncertain."
            add(caption, PreferenceRangeDisplay, self.groups)
        return plots

    def diagnostics(self) -> Html:
        counts = self.rows.learner.action_counts_.loc[self.rows.stage]
        best = self.rows.ask("ever_best").rename(columns=str)[list(self.rows.names)]
        never = [self.rows.names[label] for label in best.columns[~best.any()]]
        rows = [
            (
                "Smallest arm",
                f"{counts[counts > 0].min():,} decisions",
                "A treatment that few patients received is estimated poorly.",
            ),
            (
                "Preference matters for",
                f"{(best.sum(axis=1) > 1).mean():.0%} of patients",
                "Their estimated best treatment changes with what they care about.",
            ),
            (
                "Never best",
                ", ".join(never) or "(every treatment is best for someone)",
                "By the estimates, for none of these patients at any preference.",
            ),
        ]
        return join([tag("h3", f"Decision {self.rows.stage + 1}"), facts(rows)])


def _are_groups(rows: StageRows, groups: Any) -> bool:
    """Whether the groups' names describe many patients each, as ids and dates do not."""
    codes, names = rows.groups(groups, 3)
    dated = names.inferred_type in ("date", "datetime", "datetime64")
    return not dated and float(np.median(np.bincount(codes))) >= _MIN_PER_GROUP


def _verdict(stage: _Stage) -> Html:
    if stage.overall is None:
        headline = "No treatment is open to every patient, so the choice depends on the group."
        return section(headline, tag("p", "See the estimates below."), style="verdict")
    cells = stage.overall.iloc[0]
    always = [name for name in cells.iloc[0] if all(name in cell for cell in cells)]
    if not always:
        headline = "The best treatment depends on what matters most to the patient."
    elif all(len(cell) == 1 for cell in cells):
        headline = f"{always[0]} is the best treatment on average, at every preference examined."
    else:
        headline = "The data do not show that the best treatment depends on the preference."
    lines = [
        f"If {reward} matters most: {cell[0]}"
        + (f", though {' or '.join(cell[1:])} may be as good." if cell[1:] else ".")
        for (reward, strength), cell in cells.items()
        if strength != "mild"
    ]
    scope = (
        f"For decision {stage.rows.stage + 1}, on average over {len(stage.rows.rows):,} patients:"
    )
    caveat = "One patient's best treatment may differ from the average's."
    if not stage.has_intervals:
        caveat += " This model gives no measure of uncertainty, so any of this may be chance."
    return section(headline, tag("p", scope), bullets(lines), tag("p", caveat), style="verdict")


def _cohort(learner: Any) -> Html:
    counts = learner.action_counts_.set_axis(action_names(learner.classes_), axis=1)
    rows = [
        (
            f"Decision {stage + 1}",
            f"{taken.sum():,} treated",
            "; ".join(f"{name}: {count:,}" for name, count in taken.items() if count),
        )
        for stage, taken in counts.iterrows()
    ]
    rows.append(("Outcomes", ", ".join(learner.reward_names_), "Higher is better for each."))
    return section("Cohort", note("The patients on whom the model was fitted."), facts(rows))


def _is_training_data(learner: Any, y: pd.DataFrame) -> bool:
    episodes, fitted = read_episodes(y), learner.action_counts_.stack()
    steps, actions = episodes.steps[episodes.decisions], episodes.actions[episodes.decisions]
    given = pd.DataFrame({"step": steps, "action": episodes.classes[actions]}).value_counts()
    return given.to_dict() == fitted[fitted > 0].to_dict()


def _held_out(model: Any, learner: Any, X: Any, y: pd.DataFrame | None) -> Html:
    if y is None or len(learner.reward_names_) != 2:
        return Html()
    heading = tag("h3", "Outcomes of following the model")
    if _is_training_data(learner, y):
        reason = "Not shown: the model was fitted on these patients, which would flatter it."
        return join([heading, note(reason)])
    trace = trace_preferences(model, X, y)
    lines = [
        [
            f"{preference:g}",
            *(
                f"{r.value:.3g} ({r.lower_bound:.3g} to {r.upper_bound:.3g})"
                for r in part.itertuples()
            ),
        ]
        for preference, part in trace[trace["preference"].isin([0, 0.5, 1])].groupby("preference")
    ]
    plots: list[Figure] = [
        (f"The mean {name} at each preference.", PreferenceValueDisplay(trace, name).plot)
        for name in learner.reward_names_
    ]
    scope = f"Estimates and one-sided bounds, from {read_episodes(y).n_episodes:,} episodes."
    if getattr(model, "fingerprints_", None) is None:
        scope += (
            " They are fair only if the model was fitted on none of these, which was not checked."
        )
    header = [f"Weight on {learner.reward_names_[1]}", *learner.reward_names_]
    return join([heading, note(scope), table(header, lines), figures(plots)])


def _assumptions(learner: Any) -> list[str]:
    units = "Outcomes are traded against each other in their own units."
    if learner.reward_scale is not None:
        scales = zip(learner.reward_names_, learner.reward_scale_, strict=True)
        units = f"These count the same: {', '.join(f'{s:.3g} of {name}' for name, s in scales)}."
    model = "Expected outcomes are linear in the model's features."
    if learner.regressor is not None:
        model = "The regressor describes the outcomes well, also between the preferences tried."
    return [
        "Treatments were randomized, or the features hold all that shaped treatment and outcome.",
        model,
        "A preference is a weighted sum of the outcomes, and later decisions follow the same one.",
        units,
        "A patient who leaves the trial gains and loses nothing more.",
        "Each comparison stands alone: there is no correction for making many.",
    ]


def trial_sections(
    model: Any, X: Any, y: pd.DataFrame | None, groups: Any, random_state: Seed
) -> list[Html]:
    """The verdict on the first decision, and then the evidence for every decision."""
    first = StageRows.read(model, X, None)
    learner = first.learner
    if groups is not None and not _are_groups(first, groups):
        raise ValueError(
            "A report must not name patients or dates, but groups holds dates or has fewer than "
            f"{_MIN_PER_GROUP} patients in most groups. Choose a coarser feature."
        )
    steps = [first.stage]
    if len(first.rows) < len(X):
        codes, values = level_codes(X.index, "step")
        steps = [step for step in values[np.unique(codes)] if step < learner.n_stages_]
    if len(steps) > MAX_STAGES:
        raise ValueError(f"X has {len(steps)} stages; a report takes {MAX_STAGES}. Select some.")
    stages = [_Stage(model, StageRows.read(model, X, step), groups, random_state) for step in steps]
    guide = (
        "Each column is an outcome that the patient cares most about, strongly or mildly. A cell "
        "names the treatment estimated to be best. After “or” come those that are best elsewhere "
        "in that range of preference"
        + f", or not shown to be worse at {_CONFIDENCE_LEVEL:.0%} confidence"
        * stages[0].has_intervals
        + "."
    )
    estimates = [note(guide), *(stage.estimates() for stage in stages)]
    return [
        _verdict(stages[0]),
        _cohort(learner),
        section("Estimates", *estimates, _held_out(model, learner, X, y)),
        section("Diagnostics", *(stage.diagnostics() for stage in stages)),
        section("Assumptions", bullets(_assumptions(learner))),
        settings_section(
            model,
            groups=groups if np.isscalar(groups) else getattr(groups, "name", None),
            random_state=random_state,
        ),
    ]
