"""Beam search, stochastic beam search, sampling and rollouts."""
