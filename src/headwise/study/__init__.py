"""A study: DVC's stages, MLflow, Optuna and Great Expectations."""
