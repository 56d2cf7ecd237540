"""Lists the public surface, and says how a later one breaks an earlier one.

A surface maps each name to a list of words. For a name that ends in `()`, those are parameters.
For any other they are facts, such as members or choices, which may be added to but never lost.
"""

import dis
import enum
import inspect
import json
import pkgutil
import tempfile
import typing
from importlib import import_module
from pathlib import Path

import click
from click.testing import CliRunner

import oarlock as ol
from oarlock import introspect, plugin
from oarlock_cli import main
from oarlock_cli._bench import command as bench_command
from oarlock_cli._bench import model as bench_model
from tests.cli.models import write_model

RECORD = Path(__file__).with_name("surface.json")
# Users get these from the library, so their constructors are not promised.
NEVER_CONSTRUCTED = """Backend BackendInfo BackendReport DType Device Explanation Graph KernelReport
Node OpInfo OpReport Place Profile Registry Sample Shape Tensor TensorSpec Value Variable""".split()
# Special names that say how a class is written, and not what its objects can do.
MACHINERY = {
    f"__{name}__"
    for name in """abstractmethods annotations class_getitem dataclass_fields dataclass_params
    delattr dict dir doc firstlineno getattr getattribute getnewargs getstate init init_subclass
    match_args module new non_callable_proto_members orig_bases parameters post_init protocol_attrs
    replace repr setattr setstate slots static_attributes subclasshook weakref buffer
    release_buffer""".split()
}


def parameters_of(function):
    """Return words as in a `def`, but with `name|other` where there are two keywords."""
    signature = inspect.signature(function)
    items = [item for item in signature.parameters.values() if item.name != "self"]
    # An op takes any argument by keyword, whatever its declaration shows.
    native = getattr(function, "_signature", None)
    labels = {item.name: item.labels for item in native.parameters} if native else {}
    words = []
    for item in items:
        stars = {item.VAR_POSITIONAL: "*", item.VAR_KEYWORD: "**"}.get(item.kind)
        if item.kind is item.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        name = "_" if item.kind is item.POSITIONAL_ONLY else item.name
        default = "" if item.default is item.empty else f"={item.default!r}"
        words.append(stars + "_" if stars else "|".join(labels.get(item.name, [name])) + default)
    return words


class Parameter(typing.NamedTuple):
    keywords: frozenset
    position: int | None
    default: str | None


def _read(words):
    """Return the named parameters, and which of `*_` and `**_` there are."""
    parameters, is_positional = [], True
    for position, word in enumerate(words):
        is_positional &= word[0] != "*"
        if word[0] != "*":
            names, has_default, default = word.partition("=")
            keywords = frozenset(names.split("|")) - {"_"}
            parameters.append(
                Parameter(
                    keywords, position if is_positional else None, default if has_default else None
                )
            )
    return parameters, {"*_", "**_"} & set(words)


def takes_every_call(earlier, later):
    """Return whether each call that `earlier` parameters took means the same to `later` ones."""
    (old, old_rest), (new, new_rest) = _read(earlier), _read(later)
    for item in old:
        heirs = [
            other
            for other in new
            if item.keywords <= other.keywords
            and item.position in (None, other.position)
            and item.default in (None, other.default)
        ]
        if not heirs:
            return False
        new.remove(heirs[0])
    would_take_the_rest = "*_" in old_rest and any(item.position is not None for item in new)
    are_optional = all(item.default is not None for item in new)
    return old_rest <= new_rest and are_optional and not would_take_the_rest


def breaks(earlier, later):
    """Return a line for each promise of the `earlier` surface that the `later` one breaks."""
    lines = []
    for name, words in earlier.items():
        if name not in later:
            lines.append(f"{name} is gone")
        elif name.endswith("()"):
            if not takes_every_call(words, later[name]):
                lines.append(f"{name} took {words}, and now takes {later[name]}")
        elif lost := [word for word in words if word not in later[name]]:
            lines.append(f"{name} has lost {lost}")
    return lines


def _is_ours(value):
    return isinstance(value, type) and value.__module__.partition(".")[0] == "oarlock"


def _classes_in(annotation):
    nested = [found for item in typing.get_args(annotation) for found in _classes_in(item)]
    return [annotation] if _is_ours(annotation) else nested


def _attributes_set_by(cls):
    makers = filter(inspect.isfunction, (cls.__init__, getattr(cls, "_create", None)))
    steps = [step for maker in makers for step in dis.get_instructions(maker)]
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


class PythonSurface:
    """Walks the public modules, and on to the unnamed classes that their functions return."""

    def __init__(self):
        found = pkgutil.walk_packages(ol.__path__, "oarlock.")
        names = ["oarlock", *(item.name for item in found if "._" not in item.name)]
        # Paddle decides what these take, so their names are all that is recorded.
        paddles = [name for name in names if name.startswith("oarlock.paddle")]
        names = [name for name in names if name not in paddles]
        self.values = {
            f"{module.__name__}.{name}": getattr(module, name)
            for module in map(import_module, names)
            for name in module.__all__
        }
        self.classes = [value for value in self.values.values() if isinstance(value, type)]
        self.entries = {name: sorted(import_module(name).__all__) for name in paddles}
        for name, value in self.values.items():
            self.add(name, value, ())

    def add(self, name, value, within):
        if isinstance(value, type):
            self.add_class(name, value, within)
            is_made_by_users = _is_ours(value) and value.__name__ not in NEVER_CONSTRUCTED
            if is_made_by_users and not issubclass(value, (BaseException, enum.Enum)):
                self.entries[f"{name}()"] = parameters_of(value)
        elif inspect.isroutine(value):
            self.entries[f"{name}()"] = parameters_of(value)
            self.add_results(f"{name}() result", inspect.signature(value).return_annotation, within)
        else:
            self.entries[name] = []

    def add_results(self, name, annotation, within):
        for cls in _classes_in(annotation):
            if cls not in self.classes and cls not in within:
                self.add_class(name, cls, within)

    def add_class(self, name, cls, within):
        within = (*within, cls)
        bases = [base for base in cls.__mro__[1:-1] if base in self.classes or not _is_ours(base)]
        facts = {f"is {base.__name__}" for base in bases if base.__module__ != "typing"}
        facts |= {
            f"[{index}] is {field}" for index, field in enumerate(getattr(cls, "_fields", ()))
        }
        owners = [base for base in cls.__mro__ if _is_ours(base)]
        inherited = {item for base in bases for item in base.__mro__}
        for owner in (base for base in owners if base not in inherited):
            annotations = inspect.get_annotations(owner)
            for member in {*vars(owner), *annotations, *_attributes_set_by(owner)} - MACHINERY:
                value = getattr(cls, member, None)
                if member.startswith("_"):
                    if member.endswith("__") and value is not None:
                        facts.add(member)
                elif inspect.isroutine(value) or isinstance(value, type):
                    self.add(f"{name}.{member}", value, within)
                else:
                    facts.add(member)
                    getter = getattr(value, "fget", None)
                    hints = inspect.get_annotations(getter) if inspect.isfunction(getter) else {}
                    hint = hints.get("return", annotations.get(member))
                    self.add_results(f"{name}.{member}", hint, within)
        self.entries[name] = sorted(facts)


def op_surface():
    """What kernels, Operators and saved programs rely on."""
    entries = {}
    for info in introspect.ops():
        # A kernel's signature must match, so these may not even grow.
        takes = ", ".join([*info.operands, "*", *info.attributes]).removesuffix(", *")
        gives = ", ".join(info.results or ["out"])
        entries[f"op {info.name}"] = [f"{takes} -> {gives}", *(item.name for item in info.dtypes)]
    for name in ol.Operator.types():
        info = ol.Operator.Info(name)
        entries[f"Operator {name}()"] = [
            "*",
            *(slot + "=None" * info.is_optional(slot) for slot in info.inputs() + info.outputs()),
            *(
                attr + f"={info.attr_default(attr)!r}" * info.is_optional(attr)
                for attr in info.attrs()
            ),
        ]
    return entries


def command_surface():
    entries = {}
    for name, command in main.commands.items():
        arguments = [item for item in command.params if isinstance(item, click.Argument)]
        words = [
            "*_" if item.nargs < 0 else "_" + "=None" * (not item.required) for item in arguments
        ]
        words += ["*"] * ("*_" not in words)
        for option in (item for item in command.params if isinstance(item, click.Option)):
            default = option.default if isinstance(option.default, int | str) else None
            words.append("|".join(option.opts) + f"={default or None!r}" * (not option.required))
            if isinstance(option.type, click.Choice):
                entries[f"command {name} {option.opts[0]}"] = list(option.type.choices)
        entries[f"command {name}()"] = words
    return entries


def _paths_in(value, path=""):
    """Yield the path of each field. Keys that are data, such as backends' names, become `*`."""
    if isinstance(value, list):
        for item in value:
            yield from _paths_in(item, path + "[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            is_data = path.endswith(
                (".kernels", ".details", ".peers", ".missing_primitives", ".operators")
            )
            yield (inner := f"{path}.{'*' if is_data else key}")
            yield from _paths_in(item, inner)


def json_surface(folder):
    plugin.registry.backend("compiling").compilations["one"] = lambda: None
    bench_command.installed_peers = lambda place: ["numpy"]  # The others take long to load.
    bench_model.installed_engines = list
    saved = folder / "run.json"
    model = str(write_model(folder, "(float[2] x) => (float[2] y) { y = Exp(x) }"))
    commands = {
        "ops": [],
        "backends": [],
        "explain": ["add", "--dtype", "int8"],
        "check": ["cpu_cpp", "--op", "sign", "--dtype", "int8", "--quick", "--jobs", "0"],
        "check --compile-only": ["compiling"],
        "bench": ["add", "--shape", "2", "--rounds", "1"],
        "bench --compare": [str(saved), str(saved)],
        "run MODEL": [model],
        "bench MODEL": [model, "--rounds", "1"],
        "explain MODEL": [model, "--backend", "compiling"],
    }
    entries = {}
    for name, arguments in commands.items():
        words = [*name.removesuffix(" MODEL").split(), *arguments, "--json"]
        printed = CliRunner().invoke(main, words, catch_exceptions=False).stdout
        saved.write_text(printed, "utf-8")
        entries[f"json {name}"] = sorted(set(_paths_in(json.loads(printed))))
    return entries


def current():
    """Return today's surface. It must be found in a process where no test has declared ops."""
    with tempfile.TemporaryDirectory() as folder:
        printed = json_surface(Path(folder))
    return PythonSurface().entries | op_surface() | command_surface() | printed


def recorded():
    return json.loads(RECORD.read_text("utf-8"))


def record(surface):
    lines = (f"{json.dumps(name)}: {json.dumps(surface[name])}" for name in sorted(surface))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
