"""Learn treatment policies from clinical records and trials, and how far to trust them."""

from skclinrl.behavior import *
from skclinrl.evaluation import *
from skclinrl.learners import *
from skclinrl.preferences import *
from skclinrl.preprocessing import *
from skclinrl.trajectories import *

__version__ = "0.1.0"
