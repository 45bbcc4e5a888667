"""Bounds a graph along a line of images, and searches that line for the truncation set."""
