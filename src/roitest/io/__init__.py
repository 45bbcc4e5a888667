"""Reads scans from files, and writes regions back in their geometry."""
