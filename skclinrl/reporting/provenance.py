"""What is needed to repeat an analysis, without anything that could identify a patient.

No object's own ``repr`` is trusted: those of arrays, frames, partial functions and users' classes
spell out their data.
"""

import inspect
import platform
import re
import textwrap
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from numbers import Real
from typing import Any

import numpy as np

from skclinrl import __version__
from skclinrl.evaluation import wis_scorer
from skclinrl.reporting.inputs import policy_of
from skclinrl.reporting.markup import Html, note, section, tag

_LIBRARIES = ("scikit-learn", "numpy", "scipy", "pandas", "cma")
_KNOWN_PACKAGES = ("skclinrl", "sklearn")
#: Parameters of scikit-learn that hold a folder, or values from the data.
_PRIVATE = ("memory", "categories", "kw_args", "inv_kw_args", "vocabulary", "test_fold")
_PATH_OR_DATE = re.compile(r"[/\\]|\d{4}-\d\d-\d\d|\.(csv|gz|parquet|pkl|joblib|json|txt|xlsx?)$")
_MAX_ITEMS, _LINE_WIDTH = 50, 80


def _withheld(value: Any) -> str:
    return f"<{type(value).__name__}>"


def _enclose(opening: str, items: list[str], closing: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _LINE_WIDTH and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])


def _is_same_scalar(value: Any, default: Any) -> bool:
    return bool(np.isscalar(value) and np.isscalar(default) and repr(value) == repr(default))


def _arguments(instance: Any, *, defaults: bool = False) -> Iterator[str]:
    """``name=value`` for the constructor's parameters; by default, those that were changed."""
    known = type(instance).__module__.partition(".")[0] in _KNOWN_PACKAGES
    for name, parameter in inspect.signature(type(instance)).parameters.items():
        if not hasattr(instance, name):
            continue
        value, default = getattr(instance, name), parameter.default
        if not defaults and (value is default or _is_same_scalar(value, default)):
            continue
        # A list in cv holds rows, and one in a user's own class could hold anything.
        private = name in _PRIVATE or (
            isinstance(value, list | tuple | dict) and (name == "cv" or not known)
        )
        yield f"{name}={_withheld(value) if private else describe(value, arrays=known)}"


def describe(value: Any, *, arrays: bool = False) -> str:
    """``value`` as code. Data, paths and dates appear as their type alone.

    ``arrays`` shows short arrays of fractions and the like, such as a grid of penalties.

    >>> from sklearn.impute import SimpleImputer
    >>> describe([SimpleImputer(strategy="median"), np.arange(3), "/data/cohort.csv"])
    "[SimpleImputer(strategy='median'), <ndarray>, <str>]"
    """
    if isinstance(value, np.ndarray) and arrays and value.ndim == 1 and value.dtype.kind in "biuf":
        value = value.tolist()
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if value is None or isinstance(value, Real):
        return str(value)
    if isinstance(value, str):
        return _withheld(value) if _PATH_OR_DATE.search(value) else repr(value)
    if isinstance(value, Mapping) and len(value) <= _MAX_ITEMS:
        pairs = [f"{describe(k)}: {describe(v, arrays=arrays)}" for k, v in value.items()]
        return _enclose("{", pairs, "}")
    if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS:
        opening, closing = "[]" if isinstance(value, list) else "()"
        return _enclose(opening, [describe(item, arrays=arrays) for item in value], closing)
    if isinstance(value, type(wis_scorer())):
        arguments = [f"statistic={value.statistic!r}", *_arguments(value.settings)]
        return _enclose("wis_scorer(", arguments, ")")
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"<function {value.__name__.strip('<>')}>"
    if hasattr(value, "get_params") or hasattr(value, "get_n_splits"):
        return _enclose(f"{type(value).__name__}(", list(_arguments(value)), ")")
    return _withheld(value)


def _versions() -> str:
    found = [f"{name} {version(name)}" for name in _LIBRARIES]
    return ", ".join([f"skclinrl {__version__}", *found, f"Python {platform.python_version()}"])


def settings_section(
    model: Any, settings: Any = None, behavior_policy: Any = None, **others: Any
) -> Html:
    """The models as code, an evaluation's ``settings``, ``others`` by name, and the versions."""
    blocks = []
    if model is not None:
        blocks += [tag("h3", "Model"), tag("pre", describe(model))]
        if chosen := getattr(model, "best_params_", getattr(policy_of(model), "best_params_", {})):
            blocks += [tag("h3", "Chosen by the search"), tag("pre", describe(chosen))]
        blocks.append(
            note(
                "Other parameters have their defaults. Anything that could hold data or a path is "
                "shown as its type, in angle brackets."
            )
        )
    else:
        blocks.append(note("The policy's parameters are not recorded: pass estimator=evaluator."))
    if behavior_policy is not None:
        blocks += [tag("h3", "Model of the clinicians"), tag("pre", describe(behavior_policy))]
    lines = [] if settings is None else list(_arguments(settings, defaults=True))
    lines += [f"{name}={describe(value)}" for name, value in others.items()]
    blocks += [tag("h3", "Analysis"), tag("p", tag("code", ", ".join(lines)))]
    return section("Settings", *blocks, tag("h3", "Versions"), tag("p", _versions()))
