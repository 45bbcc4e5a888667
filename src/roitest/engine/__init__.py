"""Bounds a graph along a line of images, and searches that line for the truncation set.

The bounds are affine arithmetic: each value is an affine form in the position on the line and in
a few error symbols, whose shapes along the line are known (`rules.py`, `terms.py`).
"""
