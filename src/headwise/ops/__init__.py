"""MLflow, Great Expectations, DVC and the study folder."""
