"""The studies behind docs/paper.md and docs/mri.md. Run `python -m experiments --help`."""
