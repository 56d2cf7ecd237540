"""Finding a published model's files."""

from collections.abc import Sequence
from pathlib import Path


def model_folder(name: str, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Return `name` if it is a folder, and otherwise download that model from Hugging Face."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(name, allow_patterns=[*files, *optional]))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise ValueError(
                f"{name} is no folder, and could not be downloaded: {reason}"
            ) from None
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise ValueError(f"the model in {folder} lacks {', '.join(missing)}")
    return folder
