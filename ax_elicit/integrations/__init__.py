"""ax-elicit inside other tools. Each module needs the extra of its name: `dspy` or `mlflow`."""
