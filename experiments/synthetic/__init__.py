"""Studies on simulated images."""
