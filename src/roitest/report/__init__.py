"""Pictures of results: figures, notebook views and the cohort's report."""
