"""Checks of the compiled kernels by tools that share none of our assumptions."""
