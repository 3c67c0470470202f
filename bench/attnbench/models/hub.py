"""A model's config.json, by its name on the Hugging Face Hub."""

import re
from pathlib import Path


def is_hub_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(?<!\.json)", text, re.ASCII))


def fetch_config(name: str, folder: Path) -> Path:
    """Raises ValueError. What may be a mistyped path is not sent anywhere."""
    owner = name.partition("/")[0]
    if any((each / owner).is_dir() for each in (folder, Path())):
        raise ValueError(f"{name} is no file, and the Hub was not asked, as {owner} is a folder")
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
