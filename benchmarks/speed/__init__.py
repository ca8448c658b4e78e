"""Timed jobs, each beside a baseline. Every module lists its own in ``JOBS``."""
