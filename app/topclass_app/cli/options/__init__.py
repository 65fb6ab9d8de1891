"""Declares the arguments and options that commands share, and converts them to library values."""
