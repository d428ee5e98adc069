"""Dividing an extraction among parts, GPUs and Ray's workers."""
