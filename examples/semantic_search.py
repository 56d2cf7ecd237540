"""Find the lines of a text file that are closest in meaning to a query.

python examples/semantic_search.py examples/sentences.txt "how do I keep bread fresh?"
"""

from pathlib import Path

import click

import oarlock as ol
from minilm import DEFAULT_MODEL, SentenceEncoder, find_model
from text_files import read_text, shown


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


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
        click.echo(f"{scores[index]:.3f}  {shown(lines[index])}")
    if profile:
        click.echo(f"\n{recording}")


if __name__ == "__main__":
    main()
