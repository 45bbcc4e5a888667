"""Statistics on intervals and noise. Imports neither onnx nor numba."""
