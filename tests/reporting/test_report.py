import base64
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skclinrl import (
    EpisodeKFold,
    FittedQIteration,
    MultiRewardQLearner,
    WISEvaluator,
    episode_train_test_split,
    make_trajectories,
    wis_scorer,
)
from skclinrl.datasets import make_catie_like
from skclinrl.reporting import write_report
from skclinrl.reporting.evaluation_report import MEANINGS
from skclinrl.reporting.provenance import describe
from tests.reporting import studies

HEADINGS = ["Cohort", "Estimates", "Diagnostics", "Assumptions", "Settings"]


class Page(HTMLParser):
    """A report as a browser reads it. ``text`` includes that of the figures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.headings, self.text, self.n_figures = [], [], [], "", 0
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for name, value in attributes:
            if name == "src" and value.startswith("data:image/svg+xml;base64,"):
                svg = ElementTree.fromstring(base64.b64decode(value.partition(",")[2]))
                self.text += " ".join(svg.itertext())
                self.n_figures += 1
            elif name in ("src", "href", "srcset"):
                self.links.append(value)

    def handle_data(self, data):
        self.text += data
        if self.tags[-1:] == ["h2"] and data.strip():
            self.headings.append(data)


@pytest.fixture
def report(tmp_path):
    return lambda subject, *data, **options: Page(
        write_report(subject, tmp_path / "report.html", *data, **options)
    )


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


def assert_safe(page):
    assert page.headings[1:] == HEADINGS
    assert not page.links
    assert not {"script", "b", "link", "iframe"} & set(page.tags)
    assert not re.search(r"MRN9|20\d\d-\d\d|url\(|@import", page.text)


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
@pytest.mark.parametrize("study", ["awkward names", "only zero weights", "doses"])
def test_an_evaluation_leads_with_its_verdict(report, study):
    pytest.importorskip("matplotlib")
    evaluator, _, _, result = studies.evaluation(study)
    page = report(result, estimator=evaluator, title="</title><script>x</script>")
    assert_safe(page)
    assert page.headings[0] == result.verdict
    assert page.text.count("</title><script>x</script>") == 2
    assert page.n_figures >= 5
    for rows in result.sections().values():
        assert all(text in page.text for text in rows.values())
    assert all(text in page.text for text in result.assumptions)
    assert set(result.sections()["Diagnostics"]) <= set(MEANINGS)


@pytest.mark.usefixtures("no_matplotlib")
@pytest.mark.parametrize(
    ("low", "high", "n_patients", "words"),
    [
        (0.1, 0.3, 40, "does better"),
        (-0.1, 0.3, 40, "could be chance"),
        (-0.3, -0.1, 40, "does worse"),
        (-0.3, -0.1, 5, "cannot say"),
    ],
)
def test_plain_words_follow_the_verdict(report, low, high, n_patients, words):
    result = studies.evaluation("awkward names")[-1]
    page = report(
        replace(result, gain_lower_bound=low, gain_upper_bound=high, n_patients=n_patients)
    )
    assert words in page.text
    assert page.n_figures == 0
    assert "pip install matplotlib" in page.text


def test_text_features_do_not_bring_their_values_along(report):
    pytest.importorskip("matplotlib")
    X, y = studies.trajectories(studies.single([*"ab"]))
    X = X.assign(chart=X.index.get_level_values("episode"), admitted="2031-05-17")
    page = report(studies.evaluate(studies.Always("a"), X, y, mixing=0.5)[-1])
    assert_safe(page)
    assert "chart (worst level)" in page.text


class Rule(BaseEstimator):
    def __init__(self, dose=1, exclude=None, table=None):
        self.dose, self.exclude, self.table = dose, exclude, table


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), memory="secret"),
        Rule(exclude=[9001], table=pd.DataFrame({"secret": [9001]})),
        Rule(exclude=np.array([9001]), table=Path("secret")),
        Rule(exclude="C:\\secret", table="~/secret"),
        Rule(exclude=np.datetime64("9001-01-01"), table="9001-01-01"),
        OneHotEncoder(categories=[["secret"]]),
        FunctionTransformer(partial(np.isin, test_elements=[9001]), kw_args={"id": 9001}),
        GridSearchCV(Rule(), {}, cv=[([9001], [0])]),
        GridSearchCV(Rule(), {}, cv=PredefinedSplit([9001])),
    ],
)
def test_parameters_hide_no_data(model):
    assert re.fullmatch(r"\w+\(.*<\w+>.*\)", describe(model), re.DOTALL)
    assert not re.search("secret|9001", describe(model))


def test_parameters_rebuild_the_model():
    search = GridSearchCV(
        FittedQIteration(gamma=0.9),
        {"l2_penalty": np.logspace(0, 1, 2)},
        scoring=wis_scorer(mixing=0.2),
        cv=EpisodeKFold(3),
    )
    names = (GridSearchCV, FittedQIteration, wis_scorer, EpisodeKFold, WISEvaluator)
    copy = eval(describe(WISEvaluator(search, clip=(0, 10))), {n.__name__: n for n in names})
    assert (copy.clip, copy.policy.estimator.gamma, copy.policy.cv.n_splits) == ((0, 10), 0.9, 3)
    assert (copy.policy.param_grid, copy.policy.scoring) == (
        {"l2_penalty": [1, 10]},
        search.scoring,
    )


def test_matplotlib_is_left_as_it_was_and_the_file_is_repeatable(tmp_path):
    pytest.importorskip("matplotlib")
    script = """
import sys
from skclinrl.reporting import write_report
assert "matplotlib" not in sys.modules
import matplotlib
from tests.reporting.studies import trial
model, X, _ = trial("one action")
plain = write_report(model, sys.argv[1], X).read_bytes()
matplotlib.rcParams.update({"text.usetex": True, "font.size": 30, "backend": "pdf"})
before = matplotlib.rcParams.copy()
assert write_report(model, sys.argv[1], X).read_bytes() == plain
assert matplotlib.rcParams == before and "matplotlib.pyplot" not in sys.modules
"""
    command = [sys.executable, "-c", script, tmp_path / "report.html"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("study", studies.TRIALS)
def test_a_trial_is_reported_safely(report, study):
    model, X, y = studies.trial(study)
    page = report(model, X, y, groups="age")
    assert_safe(page)
    assert "<b>sleep</b>" in page.text
    assert "fitted on these patients, which would flatter it" in page.text


@pytest.mark.usefixtures("no_matplotlib")
@pytest.mark.parametrize(
    ("relief", "sleep", "words"),
    [(1, -1, "depends on what matters"), (1, 1, "b is the best"), (0, 0, "do not show")],
)
def test_a_trials_verdict_follows_the_truth(report, relief, sleep, words):
    noise = np.random.default_rng(0).normal(size=(100, 3))
    table = pd.DataFrame(np.vstack([noise, noise + np.array([0, relief, sleep])]))
    table = table.set_axis(["age", "relief", "sleep"], axis=1).assign(drug=np.repeat([*"ab"], 100))
    X, y = make_trajectories(table, action="drug", reward=["relief", "sleep"])
    assert words in report(MultiRewardQLearner().fit(X, y), X).headings[0]


@pytest.mark.usefixtures("no_matplotlib")
def test_two_stages_with_held_out_patients(report):
    data = make_catie_like(300, random_state=0)
    X_train, X_test, y_train, y_test = episode_train_test_split(*data, random_state=0)
    learner = make_pipeline(StandardScaler(), MultiRewardQLearner()).set_output(transform="pandas")
    evaluator = WISEvaluator(learner).fit(X_train, y_train)
    page = report(evaluator, X_test, y_test, groups="symptoms")
    assert_safe(page)
    assert "Decision 2" in page.text
    assert "from 75 episodes" in page.text
    assert "not checked" not in page.text


@pytest.mark.parametrize("n_rewards", [1, 2, 3])
@pytest.mark.parametrize("regressor", [None, DecisionTreeRegressor(max_depth=1)])
def test_any_number_of_rewards_and_any_regressor(report, n_rewards, regressor):
    rewards = ["_relief $x$", "<b>sleep</b>", "_cost $a$"][:n_rewards]
    table = studies.records(studies.single([*"ab"]), n_steps=1)
    X, y = make_trajectories(table, action="drug", reward=rewards, features=["age"])
    page = report(MultiRewardQLearner(regressor=regressor, n_preferences=2).fit(X, y), X)
    assert_safe(page)
    assert ("no measure of uncertainty" in page.text) == (regressor is not None)


@pytest.mark.usefixtures("no_matplotlib")
def test_patients_who_share_no_treatment(report):
    _, X, y = studies.trial("awkward names")
    first, y = y["action"] == "_first", y.assign(action=y["action"] == "_first")
    X = X.assign(allergic=first.astype(float))
    model = MultiRewardQLearner(feasible=lambda X: {True: X.allergic > 0, False: X.allergic == 0})
    page = report(model.fit(X, y), X, groups="allergic")
    assert "No treatment is open to every patient" in page.headings[0]


def test_wrong_input_leaves_an_earlier_report_alone(tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    evaluator, _, _, result = studies.evaluation("zero weights")
    model, X, _ = studies.trial("awkward names")
    with pytest.raises(TypeError, match=r"evaluator\.evaluate"):
        write_report(evaluator, path)
    with pytest.raises(ValueError, match="an evaluation needs none"):
        write_report(result, path, X)
    with pytest.raises(ValueError, match=r"write_report\(model, path, X\)"):
        write_report(model, path)
    for level in ("episode", "time"):
        with pytest.raises(ValueError, match="must not name patients or dates"):
            write_report(model, path, X[:50], groups=X[:50].index.get_level_values(level))
    assert path.read_text() == "earlier"
