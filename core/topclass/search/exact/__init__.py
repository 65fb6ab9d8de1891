"""The `exact` strategy."""
