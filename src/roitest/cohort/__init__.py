"""Tests many scans with one model and one set of settings."""
