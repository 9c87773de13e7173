"""Checks and times ferrule on a real card. docs/gpu-check.md describes it."""
