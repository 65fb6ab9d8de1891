"""This package defines the wire formats of the topics. It performs no I/O."""
