"""Runs on the Hugging Face Hub, which are named ``hf://OWNER/NAME``. Downloaded, one is a folder like any other."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.errors import InputError, describe, need
from zoo.runs.cache import cache_folder

# A Path has made one slash of the two. RL Zoo's own organization needs no prefix.
_PREFIX = re.compile(r"hf:/+|https:/+huggingface\.co/|(?=sb3/)")
_PLACE = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w.-]*))?(?:/(?P<file>\w[\w.-]*))?")
_DATA = ["*.zip", "*.yml", "*.json", "*.npz", "*.pkl", "*.csv"]  # and so no code


def local_path(path: Path) -> Path:
    """Return a path as it is, unless it names a repository or a file at the top of one. That is downloaded first."""
    text = path.as_posix()
    if not (prefix := _PREFIX.match(text)) or Path(path.parts[0]).exists():
        return path
    if not (place := _PLACE.fullmatch(text, prefix.end())):
        raise InputError(f"{text} names no run on the Hugging Face Hub. Write hf://OWNER/NAME[@REVISION][/FILE].")
    repo, revision = place["repo"], place["revision"]
    folder = cache_folder() / "hub" / (revision or "main") / repo
    with hub_client(f"hf://{repo} cannot be downloaded") as hub:
        hub.HfApi().snapshot_download(repo, revision=revision, local_dir=folder, allow_patterns=_DATA)
    return folder / (place["file"] or "")


@contextmanager
def hub_client(failure: str) -> Iterator[Any]:
    """Yield ``huggingface_hub``, and report any error in the block after the words ``failure``."""
    hub = need("huggingface_hub", "hub", "The Hugging Face Hub")
    try:
        yield hub
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        is_refused = status in (401, 403, 404) or isinstance(error, hub.errors.LocalTokenNotFoundError)
        advice = "Check its name, and that `hf auth login` has a token that allows this."
        reason = f"the Hub refuses, or does not know it. {advice}" if is_refused else f"{describe(error)}."
        raise InputError(f"{failure}: {reason}") from error
