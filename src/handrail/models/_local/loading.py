"""Finds a model's files, downloading them once, and loads them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import torch
from huggingface_hub import constants
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from handrail._core.errors import DefinitionError

# Only these files are downloaded. Repositories often also hold the same weights in other formats,
# and code, which is never run.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model"],
    "ignore_patterns": ["*/*", "consolidated*"],
}


def load(name: str, device: str | None, dtype: str | None) -> tuple[Any, Any]:
    """Return the model and its tokenizer."""
    try:
        target = torch.device(device or torch.accelerator.current_accelerator(True) or "cpu")
        folder = folder_of(name)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Most processors have no 16-bit arithmetic, and emulating it is several times slower.
        dtype = dtype or ("float32" if target.type == "cpu" else "auto")
        with _no_progress_bar():
            model: Any = AutoModelForCausalLM.from_pretrained(
                folder, dtype=dtype, trust_remote_code=False
            )
        model.to(target)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DefinitionError(f"cannot load the model {name!r}: {reason}") from error
    return model, tokenizer


def folder_of(name: str) -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "config.json").exists():
            raise FileNotFoundError("that folder has no config.json")
        return str(path)
    if path.exists() or path.is_absolute() or name.startswith((".", "~")):
        raise FileNotFoundError("it is not a folder")
    with suppress(OSError):
        cached = hub.snapshot_download(name, local_files_only=True, **_FILES)
        if any(Path(cached).glob("*.safetensors")):
            return str(cached)
    return _download(name)


def _download(name: str) -> str:
    # Without this, the hub's client reports the torch version and the program it runs under.
    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        with hub.utils.disable_progress_bars():
            files = hub.snapshot_download(name, dry_run=True, **_FILES)
        size = sum(file.file_size for file in files if file.will_download) / 1e9
        notice = f"Downloading {name} ({size:.1f} GB) into {constants.HF_HUB_CACHE}, once."
        print(notice, file=sys.stderr)
        return str(hub.snapshot_download(name, **_FILES))
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


@contextmanager
def _no_progress_bar() -> Iterator[None]:
    shown = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            transformers_logging.enable_progress_bar()
