"""`oarlock new-backend`. .ci/check-packages installs what it writes, and checks that."""

import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import oarlock as ol
from oarlock_cli import main


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new_backend(*arguments):
    return CliRunner().invoke(main, ["new-backend", *arguments])


@pytest.mark.parametrize("lang", ["python", "c"])
def test_it_writes_a_package_that_fetches_no_oarlock(lang):
    result = new_backend("My-npu", "--lang", lang)
    assert result.exit_code == 0 and "oarlock check My-npu" in result.output
    settings = tomllib.loads(Path("My-npu/pyproject.toml").read_text())
    assert settings["project"]["entry-points"] == {"oarlock": {"My-npu": "oarlock_backend_my_npu"}}
    assert "oarlock" not in str(settings["build-system"]) + str(settings["project"]["dependencies"])
    for path in ("README.md", "tests/test_backend.py", "oarlock_backend_my_npu/__init__.py"):
        assert "My-npu" in Path("My-npu", path).read_text()
    if lang == "c":
        header = Path(ol.get_include(), "oarlock.h")
        assert Path("My-npu/src/oarlock.h").read_text() == header.read_text()


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("absent")])
def test_it_overwrites_nothing(make):
    make(Path("mine"))
    result = new_backend("mine")
    assert result.exit_code == 1 and "mine already exists" in result.output
    assert [item.name for item in Path().iterdir()] == ["mine"] and not list(Path().glob("*/*"))


@pytest.mark.parametrize("name", ["", "a/b", "..", "my backend", "1st", "a-", "é", "a" * 300])
def test_a_bad_name_is_refused(name):
    result = new_backend(name)
    assert result.exit_code == 1 and "NAME must be a word" in result.output
    assert not list(Path().iterdir())


def test_an_installed_backends_name_is_refused():
    assert "'cpu_cpp' is already installed" in new_backend("cpu_cpp").output


def test_a_failed_write_leaves_nothing(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    assert "cannot write mine: No space left" in new_backend("mine").output
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("kind", "file", "words"),
    [
        ("kernels", "kernels.py", "backend.kernel("),
        ("device", "__init__.py", 'place="my_npu"'),
        ("compiler", "__init__.py", "backend.compiler("),
    ],
)
def test_each_kind_has_its_own_code_and_tests(kind, file, words):
    assert new_backend("My-npu", "--kind", kind).exit_code == 0
    assert words in Path("My-npu/oarlock_backend_my_npu", file).read_text()
    assert {"README.md", "pyproject.toml", "tests"} < {
        item.name for item in Path("My-npu").iterdir()
    }
    for path in Path("My-npu").rglob("*.py"):
        compile(path.read_text(), path, "exec")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mine", "--kind", "compiler", "--lang", "c"], "takes no --lang c"),
        (["GPU", "--kind", "device"], "'gpu' is a place already"),
    ],
)
def test_a_kind_refuses_what_would_not_work(arguments, words):
    result = new_backend(*arguments)
    assert result.exit_code == 1 and words in result.output and not list(Path().iterdir())
