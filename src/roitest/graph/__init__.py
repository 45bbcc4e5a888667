"""A network as a graph of a few primitives, independent of ONNX and of the engine.

To *fold* an operation is to merge it into the node before it, so that it costs no node of its own.
"""
