"""The installed versions, read without importing torch. As a script, prints them as JSON."""

import json
import platform
import runpy
from importlib import metadata, util
from pathlib import Path


def installed_versions() -> dict[str, str | None]:
    torch = util.find_spec("torch")
    build = (
        runpy.run_path(str(Path(torch.origin).with_name("version.py")))
        if torch and torch.origin
        else {}
    )
    cuda = build.get("cuda")
    return {
        "python": platform.python_version(),
        "torch": build.get("__version__"),
        "triton": version_of("triton") or version_of("pytorch-triton"),
        "cuda": cuda,
        "cudnn": version_of(f"nvidia-cudnn-cu{cuda.partition('.')[0]}") if cuda else None,
    }


def version_of(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    print(json.dumps(installed_versions()))
