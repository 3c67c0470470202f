"""Which files this process has run or read, by whatever route it came to them."""

import os
import sys
from pathlib import Path
from typing import Any, cast

from attnbench.project.subject import FilesUsed

_executed: set[str] = set()
_read: set[str] = set()
_told: set[tuple[str, bool]] = set()


def watch_files() -> None:
    sys.addaudithook(_on_event)


def newly_used_files() -> FilesUsed:
    """Those that no earlier call gave."""
    # Not `getattr`, which would wake a lazy module.
    modules = (_attributes(module).get("__file__") for module in list(sys.modules.values()))
    mapped = _mapped()
    code = {name for name in modules if isinstance(name, str)} | _executed | mapped["x"]
    data = _read | mapped["r"]  # which shows what compiled code has mapped, too
    return FilesUsed(code=_untold(code, is_code=True), data=_untold(data, is_code=False))


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        if arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            _note(_read, arguments[0])
    elif event == "exec":
        _note(_executed, getattr(arguments[0], "co_filename", None))
    elif event == "subprocess.Popen":  # a compiler, say
        for argument in arguments[1]:
            _note(_read, argument)


def _note(names: set[str], path: object) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        names.add(os.fsdecode(path))


def _attributes(module: object) -> dict[str, Any]:
    try:
        return cast("dict[str, Any]", object.__getattribute__(module, "__dict__"))
    except AttributeError:
        return {}


def _mapped() -> dict[str, set[str]]:
    """The files that are mapped to be read ("r"), and to be run ("x")."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    regions = (line.split(maxsplit=5) for line in maps.splitlines())
    named = [fields for fields in regions if len(fields) == 6]
    return {mode: {fields[5] for fields in named if mode in fields[1]} for mode in "rx"}


def _untold(names: set[str], *, is_code: bool) -> frozenset[str]:
    new = {name for name in names if (name, is_code) not in _told}
    _told.update((name, is_code) for name in new)
    # os.path, since a program's argument may be too long for a path, which pathlib raises on.
    return frozenset(os.path.realpath(name) for name in new if os.path.isfile(name))  # noqa: PTH113
