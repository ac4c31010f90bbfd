"""Measures JSON from outside, and fits replies into their limits."""
