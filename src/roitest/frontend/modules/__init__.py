"""PyTorch modules: run as they are for plain forward passes, and exported for the engine."""
