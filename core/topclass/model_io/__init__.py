"""Loads models from JSON and LIBSVM files, and converts scikit-learn estimators."""
