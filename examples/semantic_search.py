"""Find the lines of a text file that are closest in meaning to a query.

python examples/semantic_search.py examples/sentences.txt "how do I keep bread fresh?"
"""

import codecs
import re
from pathlib import Path

import click

import oarlock as ol
from minilm import DEFAULT_MODEL, SentenceEncoder, find_model

# UTF-32's marks begin with UTF-16's, so they come first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank. The file is UTF-8 unless a byte-order mark says not."""
    data = path.read_bytes()
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark))
    try:
        text = data.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not {error.encoding} at byte {error.start}: save it as UTF-8"
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is binary, or UTF-16 with no byte-order mark: save it as UTF-8")
    lines = [line.strip() for line in re.split(r"[\r\n]", text) if line.strip()]
    if not lines:
        raise ValueError(f"{path} has no text to search")
    return lines


@click.command(help="Print the lines of FILE that are closest in meaning to QUERY.")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("query")
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A hub name or a folder.")
@click.option("--top", type=click.IntRange(min=1), default=3, show_default=True, help="How many.")
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
@click.option("--profile", is_flag=True, help="Also show which kernels ran.")
def main(file: Path, query: str, model: str, top: int, device: str, profile: bool) -> None:
    try:
        ol.set_device(device)
        lines = read_lines(file)
        encoder = SentenceEncoder(find_model(model))
        with ol.profile() as recording:
            scores = encoder.encode(lines) @ encoder.encode([query])[0]
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    for index in ol.argsort(scores, descending=True)[:top].tolist():
        click.echo(f"{scores[index]:.3f}  {lines[index]}")
    if profile:
        click.echo(f"\n{recording}")


if __name__ == "__main__":
    main()
