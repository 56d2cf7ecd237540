"""Static programs: record a computation once, and run it with an Executor."""

from oarlock._formats.programs import load_inference_model, save_inference_model
from oarlock._recording.variable import Variable
from oarlock._static.executor import Executor
from oarlock._static.gradients import append_backward, gradients
from oarlock._static.input_spec import InputSpec
from oarlock._static.inputs import create_parameter, data
from oarlock._static.program import (
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
)
from oarlock._static.scope import Scope, global_scope, scope_guard
from oarlock.static import nn

__all__ = [
    "Executor",
    "InputSpec",
    "Program",
    "Scope",
    "Variable",
    "append_backward",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "load_inference_model",
    "nn",
    "program_guard",
    "save_inference_model",
    "scope_guard",
]
