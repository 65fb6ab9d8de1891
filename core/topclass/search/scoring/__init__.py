"""Approximate evaluation of the whole model with quantized support vectors."""
