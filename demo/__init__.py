"""A tiny detector of drawn shapes, and the code that made it."""
