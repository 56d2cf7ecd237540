"""Writing ONNX models. docs/onnx-export.md is the guide.

`models.to_model` turns a block of a graph into a model. On the way, `converting.py` takes each node
to the rule for its op in `ops/`, and the rules write ONNX nodes through `wires.py`.
"""
