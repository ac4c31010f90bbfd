"""Helpers that the tests share: real servers on loopback, and clients that call them."""
