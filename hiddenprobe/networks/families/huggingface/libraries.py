"""Call Hugging Face's libraries quietly, and turn what they raise into errors that name the cause."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from hiddenprobe.core.errors import Corrupt, InputError, Unreadable, describe_error, is_out_of_memory
from hiddenprobe.networks.model_folders import MAX_SETTINGS_BYTES


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the libraries' progress bars and advice, which would be repeated for every checkpoint."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    with warnings.catch_warnings(action="ignore"):
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if has_bars:
                logging.enable_progress_bar()


@contextmanager
def refusing(subject: str) -> Iterator[None]:
    """Turn whatever the libraries raise for a bad folder into Unreadable. The caller's seed is left alone."""
    try:
        with quietly(), torch.random.fork_rng([]), torch.inference_mode(False), torch.no_grad():
            yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if "Weights only load failed" in str(error):
            raise Unreadable(
                "unsafe", "its .bin file holds more than tensors, and is not unpickled"
            ) from None
        raise Unreadable("unreadable", f"{subject} cannot be opened ({describe_error(error)})") from None


def read_settings(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_SETTINGS_BYTES:
            raise ValueError(f"it is over the limit of {MAX_SETTINGS_BYTES >> 20} MiB")
        settings = json.loads(file.read_bytes())
    except FileNotFoundError:
        raise Unreadable("unreadable", f"it has no {file.name}, as `save_pretrained` writes") from None
    except (OSError, ValueError, RecursionError) as error:
        raise Corrupt(f"its {file.name} cannot be read ({describe_error(error)})") from None
    if not isinstance(settings, dict):
        raise Corrupt(f"its {file.name} holds no settings")
    return settings
