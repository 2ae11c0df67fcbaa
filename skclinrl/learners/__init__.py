"""Estimators that learn a policy from logged episodes."""

from skclinrl.learners.fqi import *
from skclinrl.learners.safe import SafeImprovement as SafeImprovement
from skclinrl.learners.search import *
from skclinrl.learners.sparse import SparseDepartures as SparseDepartures
from skclinrl.learners.sparse import list_departures as list_departures
