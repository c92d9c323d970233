"""The model's likelihood in the forms that are fast to evaluate."""
