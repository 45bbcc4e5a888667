"""Runs the same work on many tasks: here, in worker processes or on a cluster."""
