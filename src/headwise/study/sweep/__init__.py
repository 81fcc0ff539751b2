"""Optuna sweeps over a study's settings and seeds."""
