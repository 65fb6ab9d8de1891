"""This package manages a collection's topics, settings, registered models and status."""
