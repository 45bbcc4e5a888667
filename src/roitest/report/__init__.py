"""The report of a cohort, and the other files of its output folder."""
