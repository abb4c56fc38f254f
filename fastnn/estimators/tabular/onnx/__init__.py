"""A whole tabular model as an ONNX graph: columns, then encoding, then networks."""
