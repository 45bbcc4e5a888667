"""Bounds a graph along a line of images, and searches that line for the truncation set.

The bounds are affine arithmetic: each value is an affine form in the position on the line and in
a few error symbols (`rules.py`, `terms.py`).
"""
