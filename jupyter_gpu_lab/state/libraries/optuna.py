"""Optuna. Its workers share a study, and with copies of one sampler they would try the same."""

from .base import Library, lazy

samplers = lazy("optuna.samplers")

LIBRARY = Library("optuna", explores=lambda kind: issubclass(kind, samplers.BaseSampler))
