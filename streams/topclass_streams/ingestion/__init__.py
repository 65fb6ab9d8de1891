"""This package reads another program's topic into a collection, as `topclass ingest`."""
