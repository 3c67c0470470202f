"""A model's config.json, by its name on the Hugging Face Hub."""

import re
from pathlib import Path


def is_hub_name(text: str, folder: Path) -> bool:
    """What looks like a mistyped path is not sent anywhere."""
    found = re.fullmatch(r"(\w[\w.-]{0,95})/\w[\w.-]{0,95}(?<!\.json)", text, re.ASCII)
    return bool(found and not any((each / found[1]).is_dir() for each in (folder, Path())))


def fetch_config(name: str) -> Path:
    """Raises ValueError."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ValueError(
            f"{name} is no file. To look for it on the Hub, `pip install huggingface_hub`"
        ) from None
    try:
        return Path(hf_hub_download(name, "config.json"))
    except Exception as error:  # its errors and those of its HTTP client share no base
        why = " ".join(str(error).split())
        raise ValueError(f"{name} is no file, and the Hub gave no config.json: {why}") from None
