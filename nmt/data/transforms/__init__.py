"""Changes to examples on their way to the model, such as noise."""
