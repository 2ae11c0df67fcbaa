"""d3rlpy's discrete learners as policies. d3rlpy is installed for the benchmarks only."""

import contextlib
import io

import numpy as np

LEARNERS = {"NFQ": "NFQConfig", "CQL": "DiscreteCQLConfig", "BCQ": "DiscreteBCQConfig"}


class D3rlpyPolicy:
    """One of ``LEARNERS`` at d3rlpy's defaults, on standardised features of sorted episodes."""

    def __init__(self, name: str, n_steps: int = 10_000, seed: int = 0):
        self.name, self.n_steps, self.seed = name, n_steps, seed

    def fit(self, X, y):
        import d3rlpy

        d3rlpy.seed(self.seed)
        self.classes_, actions = np.unique(y["action"], return_inverse=True)
        with contextlib.redirect_stdout(io.StringIO()):
            dataset = d3rlpy.dataset.MDPDataset(
                X.to_numpy(np.float32),
                actions,
                y["reward"].to_numpy(np.float32),
                y["terminal"].to_numpy(np.float32),
                action_space=d3rlpy.ActionSpace.DISCRETE,
                action_size=len(self.classes_),
            )
            scaler = d3rlpy.preprocessing.StandardObservationScaler()
            config = getattr(d3rlpy.algos, LEARNERS[self.name])(observation_scaler=scaler)
            self.learner_ = config.create(device="cpu:0")
            self.learner_.fit(
                dataset,
                n_steps=self.n_steps,
                n_steps_per_epoch=self.n_steps,
                logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
                show_progress=False,
            )
        return self

    def predict_proba(self, X):
        return np.eye(len(self.classes_))[self.learner_.predict(np.asarray(X, np.float32))]
