"""Provides one async interface to embedded indexes and Kafka collections."""
