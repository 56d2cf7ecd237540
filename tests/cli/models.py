"""Small ONNX files, and the commands that take them."""

import json

import onnx
from click.testing import CliRunner
from onnx import numpy_helper, parser

from oarlock_cli import main


def write_model(folder, text, name="model.onnx", **weights):
    """`text` is a graph in ONNX's syntax, from its inputs on."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> graph {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in weights.items())
    onnx.save(model, folder / name, "protobuf")
    return folder / name


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)


def as_json(*arguments):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=refuse)


def error_of(*arguments):
    result = invoke(*arguments)
    assert result.exit_code and not result.stdout and result.stderr.count("Error: ") == 1
    return result.stderr
