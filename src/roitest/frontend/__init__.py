"""Reads ONNX and PyTorch models and lowers them onto the primitives."""
