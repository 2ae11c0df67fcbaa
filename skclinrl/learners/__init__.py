"""Estimators that learn a policy from logged episodes."""

from skclinrl.learners.fqi import *
from skclinrl.learners.search import *
