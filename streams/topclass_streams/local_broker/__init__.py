"""This package installs and runs a single-node Apache Kafka on loopback."""
