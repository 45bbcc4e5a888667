"""Finds, pairs, regrids and slices the files of a study."""
