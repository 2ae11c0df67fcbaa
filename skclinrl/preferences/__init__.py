"""Q-learning for every trade-off between rewards."""
