"""What `run`, `bench` and `explain` need for an ONNX file. The onnx package loads on first use."""
