"""The three search strategies and the stages that they share. docs/search.md describes the pipeline."""
