"""A network as a graph of a few primitives, independent of ONNX and of the engine."""
