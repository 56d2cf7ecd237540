"""Time the models of onnx_speed.py through the ONNX Runtime compiler, beside that engine alone."""

from onnx_speed import compare

if __name__ == "__main__":
    compare("onnxruntime", ["ONNX Runtime"], __doc__, ", through the compiler example")
