"""Makes the virtual environment that `make` uses, and reuses a torch that is installed."""

import argparse
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TORCH_WITHOUT_GPU = "torch==2.13.0"  # what CI runs on
OLDEST_TRITON = "3.6.0"


class Venv:
    def __init__(self, path: Path) -> None:
        self.python = path.absolute() / "bin" / "python"
        if not self.python.exists():
            venv.create(path, symlinks=True)

    def evaluate(self, module: str, expression: str) -> str:
        code = f"import {module}; print({expression})"
        return subprocess.check_output([self.python, "-I", "-c", code], text=True).strip()

    def has(self, package: str) -> bool:
        return self.evaluate("importlib.util as u", f"u.find_spec({package!r})") != "None"

    def install(self, *arguments: str | Path) -> None:
        if not self.has("pip"):
            subprocess.run([self.python, "-m", "ensurepip"], check=True)
        pip = [self.python, "-m", "pip", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", *arguments], check=True)

    def borrow_our_packages(self) -> None:
        """Unlike --system-site-packages, this reaches those of another virtual environment."""
        folders = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            folders.insert(0, site.getusersitepackages())
        lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders]
        own = Path(self.evaluate("sysconfig", "sysconfig.get_path('purelib')"))
        # These files are read in order of name, and this checkout must come first.
        (own / "zz-borrowed.pth").write_text("".join(lines))

    def ensure_program(self, module: str) -> None:
        """A borrowed package's program starts the environment that it was borrowed from."""
        program = self.python.with_name(module)
        if not program.exists():
            program.write_text(f'#!/bin/sh\nexec "$(dirname "$0")/python" -P -m {module} "$@"\n')
            program.chmod(0o755)

    def borrow_binary(self, name: str) -> None:
        """A borrowed package looks for its binary beside the Python that runs it."""
        ours, link = Path(sysconfig.get_path("scripts"), name), self.python.with_name(name)
        if ours.exists() and not link.exists():
            link.unlink(missing_ok=True)  # it may dangle
            link.symlink_to(ours)

    def install_oldest_triton(self, folder: Path) -> None:
        if (folder / "triton").exists():
            return
        if self.evaluate("importlib.metadata as m", "m.version('triton')") == OLDEST_TRITON:
            origin = self.evaluate("importlib.util as u", "u.find_spec('triton').origin")
            folder.mkdir(exist_ok=True)
            (folder / "triton").symlink_to(Path(origin).parent)
        else:
            self.install("--no-deps", "--target", folder, f"triton=={OLDEST_TRITON}")


def has_gpu() -> bool:
    found = shutil.which("nvidia-smi")
    return bool(found) and subprocess.run([found, "-L"], capture_output=True).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--dev", action="store_true", help="also what the tests need")
    parser.add_argument("--oldest-triton", type=Path, metavar="DIR", help="put a copy in DIR")
    arguments = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (nothing has checked it yet)
        sys.exit("attnbench needs Python 3.11 or later: try `make PYTHON=python3.12`")

    target = Venv(arguments.path)
    if not target.has("torch"):
        if find_spec("torch"):
            target.borrow_our_packages()
        elif not has_gpu():
            target.install(TORCH_WITHOUT_GPU)
    # An isolated build downloads its tools, which an offline machine cannot.
    offline = (
        ["--no-build-isolation"] if target.has("hatchling") and target.has("editables") else []
    )
    target.install(*offline, "--editable", f"{ROOT}[dev]" if arguments.dev else ROOT)
    for program in ("asv", "pytest"):
        target.ensure_program(program)
    target.borrow_binary("deno")
    if arguments.oldest_triton:
        target.install_oldest_triton(arguments.oldest_triton)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # it has said why
