"""What modules hold, in a form that can be compared with what they hold in another process.

That process is a worker, which runs `of_fresh_imports`.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

# Their settings are sent by name, and the rest of what they hold belongs to one process.
_FRAMEWORKS = frozenset({"torch", "triton", "numpy", "attnbench", "__main__"})
_INSTALLED = ("/site-packages/", "/dist-packages/")
_SCALARS = (type(None), bool, int, float, str, bytes)


class Fingerprint(NamedTuple):
    label: str
    parts: dict[Any, "Fingerprint"]  # by the keys of `parts_of`
    digest: str  # of both

    @classmethod
    def of(cls, label: str, parts: dict[Any, "Fingerprint"]) -> "Fingerprint":
        listed = sorted(f"{key!r} {each.digest}" for key, each in parts.items())
        return cls(label, parts, _digest(ascii([label, listed]).encode()))


def is_users(name: object) -> bool:
    """Whether the module of that name is the user's own source, and no installed library."""
    file = _file_of(name)
    is_ours = str(name).partition(".")[0] == "attnkernels"
    return file.endswith(".py") and not is_ours and not _is_installed(file)


@cache
def _is_installed(file: str) -> bool:
    """Also in a folder of any name, as by `pip install --target`."""
    path = Path(file)
    return any(each in file for each in _INSTALLED) or any(
        path.relative_to(folder).as_posix() in _installed_in(folder) for folder in path.parents
    )


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    lists = (record.read_text(errors="replace") for record in folder.glob("*.dist-info/RECORD"))
    return frozenset(line.partition(",")[0] for each in lists for line in each.splitlines())


def full_name(value: Any) -> str:
    """Of a function or a class, or of the one that a decorator's object stands for."""
    while _is_tritons(value) and hasattr(value, "fn"):
        value = value.fn
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"


def parts_of(value: Any) -> dict[Any, Any]:
    """What can be changed inside it: a dict's entries, or attributes."""
    if isinstance(value, dict):
        return {key: each for key, each in value.items() if _is_plain(key)}
    if isinstance(value, ModuleType):
        if is_users(value.__name__):
            return _attributes(value)
        # A library's other globals are its caches and handles, and no settings.
        public = (pair for pair in _attributes(value).items() if not pair[0].startswith("_"))
        return {name: each for name, each in public if type(each) in _SCALARS}
    if isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
        names = ("__code__", "__defaults__", "__kwdefaults__")
        cells = dict(enumerate(value.__closure__ or ()))
        return {name: getattr(value, name) for name in names} | cells | _attributes(value)
    if is_users((value if isinstance(value, type) else type(value)).__module__):
        return _attributes(value)
    wrapped = ("cell_contents", "__wrapped__", "__func__", "fget", "fn", "configs")
    if isinstance(value, CellType | property | classmethod) or _is_named_callable(value):
        return dict(_those_it_has(value, wrapped))
    return {}


class Survey:
    """Takes fingerprints of modules, and of those that they lead to."""

    def __init__(self) -> None:
        self.modules: dict[str, Fingerprint] = {}
        self.codes: list[CodeType] = []  # all that were met
        self.met: set[str] = set()  # the modules that the user's code refers to
        self._waiting: list[str] = []
        # With each value, so that no other gets its id.
        self._taken: dict[tuple[int, bool], tuple[Fingerprint, Any]] = {}

    def meet(self, value: Any) -> None:
        """Notes the modules that a value comes from, or that its code may import."""
        if isinstance(value, CodeType):
            self.codes.append(value)
            words = {*value.co_names, *(each for each in value.co_consts if type(each) is str)}
            self.follow(words & sys.modules.keys())
        elif not (isinstance(value, FunctionType) and "<" in value.__qualname__):  # sent whole
            self.follow([_home_of(value)])

    def follow(self, names: Iterable[str]) -> None:
        for name in names:
            while name and name not in self.met and _file_of(name):
                self.met.add(name)
                self._waiting.append(name)
                name = name.rpartition(".")[0]

    def finish(self) -> dict[str, Fingerprint]:
        while self._waiting:
            if (name := self._waiting.pop()) in self.modules:
                continue
            module, package = sys.modules[name], name.partition(".")[0]
            self.modules[name] = Fingerprint.of(name, self._of_parts(module, name))
            if not is_users(name):
                homes = map(_home_of, list(vars(module).values()))
                self._waiting += [h for h in homes if h.startswith(f"{package}.") and _file_of(h)]
        return self.modules

    def _of_parts(self, value: Any, place: str) -> dict[Any, Fingerprint]:
        return {key: self._of(each, f"{place}.{key}") for key, each in parts_of(value).items()}

    def _of(self, value: Any, place: str) -> Fingerprint:
        if type(value) in _SCALARS:
            return Fingerprint.of(hex(value) if type(value) is int else repr(value), {})
        unknown = Fingerprint.of(full_name(type(value)), {})
        try:
            is_elsewhere = isinstance(value, ModuleType) or (
                _can_be_imported(value) and not f"{place}.".startswith(f"{full_name(value)}.")
            )
            if (key := (id(value), is_elsewhere)) not in self._taken:
                self._taken[key] = unknown, value  # which stands wherever it holds itself
                self.meet(value)
                if _home_of(value) == "__main__":  # it would be sent whole, with what it uses
                    from attnbench.measure.sending import pickled

                    pickled(value, self.meet)
                parts = {} if is_elsewhere else self._of_parts(value, place)
                self._taken[key] = Fingerprint.of(self._label(value, place), parts), value
        except Exception:  # a lazy object may raise anything when it is looked at
            return unknown
        return self._taken[key][0]

    def _label(self, value: Any, place: str) -> str:
        """What its parts do not say."""
        kind = full_name(type(value))
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):  # without its lines, which a comment moves
            constants = self._of(value.co_consts, place).digest
            return _digest(repr((value.co_code, value.co_names, constants)).encode())
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._of(each, place).digest for each in value]
            items = items if isinstance(value, list | tuple) else sorted(items)
            return f"{kind} {_digest(repr(items).encode())}"
        if isinstance(value, dict):
            others = tuple(pair for pair in value.items() if not _is_plain(pair[0]))
            return f"{kind} {self._of(others, place).digest}"
        if isinstance(value, partial):
            return self._of((value.func, value.args, value.keywords), place).digest
        if isinstance(value, type) or _is_named_callable(value):
            return full_name(value)
        if hasattr(value, "__dict__") and is_users(type(value).__module__):
            return kind
        with suppress(Exception):  # each type that cannot be pickled has an error of its own
            return f"{kind} {_digest(_content(value))}"
        return kind


def _content(value: Any) -> bytes:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):  # whose pickle holds its address
        data = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return f"{value.dtype} {value.shape} {value.device} {_digest(data)}".encode()
    return pickle.dumps(value)


def _digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def _file_of(name: object) -> str:
    """Empty unless it is a module that is imported here, and whose state may matter."""
    package, module = str(name).partition(".")[0], sys.modules.get(str(name))
    if package in _FRAMEWORKS or package in sys.stdlib_module_names or module is None:
        return ""
    found = getattr(module, "__dict__", {})
    return str(found.get("__file__") or next(iter(found.get("__path__", ())), ""))


def _home_of(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        return str(value.__name__)
    is_defined = issubclass(type(value), type | FunctionType)
    return str((value if is_defined else type(value)).__module__)


def _attributes(value: Any) -> dict[str, Any]:
    return {
        name: each
        for name, each in list(getattr(value, "__dict__", {}).items())
        if name.isidentifier() and name != "_abc_impl"
        if not name.startswith("__") or (name.endswith("__") and isinstance(each, FunctionType))
    }


def _those_it_has(value: Any, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        with suppress(AttributeError, ValueError):  # the second for an empty cell
            yield name, getattr(value, name)


def _is_plain(key: object) -> bool:
    return type(key) in _SCALARS or (type(key) is tuple and all(map(_is_plain, key)))


def _is_tritons(value: Any) -> bool:
    return str(type(value).__module__).startswith("triton.")


def _is_named_callable(value: Any) -> bool:
    """A function, or what a decorator made of one. It is known by its name, not its caches."""
    is_wrapper = hasattr(value, "__name__") or hasattr(value, "_qualname")
    return (callable(value) and is_wrapper) or (_is_tritons(value) and hasattr(value, "fn"))


def _can_be_imported(value: Any) -> bool:
    if not (isinstance(value, type) or _is_named_callable(value)):
        return False
    module, _, name = full_name(value).rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(name) is value


def of_fresh_imports(search_path: list[str], names: Iterable[str]) -> dict[str, Fingerprint | str]:
    """A module that cannot be imported has the reason in place of a fingerprint."""
    sys.path[:] = search_path
    failures = {}
    for name in names:
        try:
            import_module(name)
        except (Exception, SystemExit) as error:
            failures[name] = f"{type(error).__name__}: {error}"
    survey = Survey()
    survey.follow(names)
    return {**survey.finish(), **failures}
