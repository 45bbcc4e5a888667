"""What is selected (more graph) and what is then tested (a contrast)."""
