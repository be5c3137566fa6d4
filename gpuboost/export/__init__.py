"""A fitted model as an ONNX graph. Importing its modules needs the `export` extra."""
