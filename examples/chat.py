"""Talk with a Llama-style model, by default SmolLM2.

python examples/chat.py --bits 8
python examples/chat.py "What is an oarlock for?"
"""

import json
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import click
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers.decoders import DecodeStream

import oarlock as ol
from hub import Settings, read_tokenizer
from llama import DEFAULT_MODEL, Llama, Text, find_model
from text_files import read_text, shown

Message = dict[str, str]


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


class Template:
    """A folder's chat template, which lays out messages as the model was trained to read them."""

    def __init__(self, folder: Path) -> None:
        settings, own_file = (
            Settings(folder / "tokenizer_config.json"),
            folder / "chat_template.jinja",
        )
        source = read_text(own_file) if own_file.is_file() else settings.get("chat_template")
        if isinstance(source, list):
            named = (item for item in source if isinstance(item, dict))
            source = next((x.get("template") for x in named if x.get("name") == "default"), None)
        if not isinstance(source, str):
            raise ValueError(f"the model in {folder} has no chat template: choose one for chat")
        self.special_tokens = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, dict | str)
        }
        self._source, self._folder = source, folder
        # A template is code from elsewhere, so it runs in a sandbox.
        self._jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._jinja.filters["tojson"] = lambda x, **kw: json.dumps(
            x, **{"ensure_ascii": False} | kw
        )
        self._jinja.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}

    def prompt(self, messages: list[Message]) -> str:
        given = {"messages": messages, "add_generation_prompt": True, "tools": None}
        try:
            return self._jinja.from_string(self._source).render(self.special_tokens | given)
        except Exception as error:  # Its expressions may raise anything.
            raise ValueError(f"the chat template in {self._folder} failed: {error}") from None


class Chat:
    def __init__(self, folder: Path, system: str | None = None, **weights: Any) -> None:
        self._template, self._tokenizer = Template(folder), read_tokenizer(folder)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._model = Llama(folder, **weights)
        self._text = Text(self._model)
        self.messages = [] if system is None else [{"role": "system", "content": system}]
        last_word = self._template.special_tokens.get("eos_token")
        self._ends = [self._tokenizer.token_to_id(last_word) if last_word else None]
        for path in filter(
            Path.is_file, [folder / "config.json", folder / "generation_config.json"]
        ):
            ids = Settings(path).get("eos_token_id")
            self._ends += ids if isinstance(ids, list) else [ids]

    def answer(self, question: str, count: int, temperature: float = 0) -> Iterator[str]:
        """Yield the answer as it is written, up to `count` tokens or the model's longest text."""
        messages = [*self.messages, {"role": "user", "content": question}]
        ids = self._tokenizer.encode(self._template.prompt(messages), add_special_tokens=False).ids
        count = max(1, min(count, self._model.config.longest - len(ids)))
        decoder, pieces = DecodeStream(skip_special_tokens=True), []
        for token in self._text.generate(ids, count, temperature):
            if token in self._ends:
                break
            pieces.append(decoder.step(self._tokenizer, token) or "")
            yield pieces[-1]
        self.messages = [*messages, {"role": "assistant", "content": "".join(pieces)}]


def _questions() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


@click.command(help="Answer each of QUESTIONS in one conversation, or else each line of the input.")
@click.argument("questions", nargs=-1)
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A hub name or a folder.")
@click.option("--bits", type=click.Choice([8, 4]), help="Quantise the weights.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    help="Convert the weights. By default they stay as they are stored.",
)
@click.option("--system", help="A system message, in place of the model's own.")
@click.option("--tokens", type=click.IntRange(1), default=256, show_default=True, help="At most.")
@click.option(
    "--temperature", type=click.FloatRange(0, 100), default=0.0, help="Above 0, it draws."
)
@click.option("--seed", type=int, help="Makes the draws repeatable.")
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
def main(
    questions: tuple[str, ...],
    model: str,
    tokens: int,
    temperature: float,
    seed: int | None,
    device: str,
    **settings: Any,
) -> None:
    try:
        ol.set_device(device)
        chat = Chat(find_model(model), **settings)
        if seed is not None:
            ol.seed(seed)
        for question in questions or _questions():
            for piece in chat.answer(question, tokens, temperature):
                click.echo(shown(piece), nl=False)
            click.echo()
    except (OSError, ValueError, MemoryError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
