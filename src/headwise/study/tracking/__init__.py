"""MLflow as a mirror of the stages' outputs, which are the truth."""
