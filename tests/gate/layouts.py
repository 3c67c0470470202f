"""Repositories laid out in many ways, and the ordinary changes that people make to them."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from support import Repo

FAST, SLOW = 0.004, 0.016

# Installed beside the repository. Under a real worker, it takes the time that it is told to.
CLOCK = """\
import time

def spend(seconds, q, k, v):
    if q is None:
        return seconds
    time.sleep(seconds)
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
"""
KERNEL = """\
import sys
from pathlib import Path
from clock import spend
HERE = Path(__file__).parent
{route}
def {function}(q, k, v, causal{knobs}):
    {first_line}
    return spend(SECONDS, q, k, v)
"""
FROM_HELPER = "from helper import SECONDS"
# How the kernel comes by the part that the change slows down.
ROUTES = {
    "inline": "SECONDS = {seconds}",
    "second source": FROM_HELPER,
    "unused source": f"SECONDS = {FAST}",
    "PYTHONPATH": FROM_HELPER,
    "installed copy": FROM_HELPER,
    "path from the file": f"sys.path.append(str(HERE.parents[1] / 'lib'))\n{FROM_HELPER}",
    "path from the folder": f"sys.path.append('lib')\n{FROM_HELPER}",
    "data from the file": "SECONDS = float((HERE.parents[1] / 'lib/table.txt').read_text())",
    "data from the folder": "SECONDS = float(Path('lib/table.txt').read_text())",
    "data that Python does not see": (
        "import os\nSECONDS = float(os.popen('cat lib/table.txt').read())"
    ),
    "data from the work tree": "SECONDS = float(Path('{root}/lib/table.txt').read_text())",
    "work tree's data that Python does not see": (
        "import os\nSECONDS = float(os.popen('cat ' + '{root}/lib/table.txt').read())"
    ),
    "built from the work tree": "from .generated import SECONDS",
    "another clone": FROM_HELPER,
    "relative link": "from .link import SECONDS",
    "absolute link": "from .link import SECONDS",
    "submodule": "from .vendor.helper import SECONDS",
    "built": "from .generated import SECONDS",
    "ignored": "from .generated import SECONDS",
    "ignored, with a fallback": (
        f"try:\n    from .generated import SECONDS\nexcept ImportError:\n    SECONDS = {SLOW}"
    ),
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    seconds: float = FAST
    route: str = "inline"
    root: str = "."
    source: str = "src"
    package: str = "mypkg"
    module: str = "attention"
    function: str = "forward"
    impl: str = "mine"
    knobs: tuple[str, ...] = ("block",)
    configs: str = "configs"
    sweep: str = "main"
    length: int = 16
    threshold: str = "25%"
    accept: tuple[dict, ...] = ()
    flaw: str | None = None


def spent(reason="safer sofmax", up_to="900%"):
    return {"match": {"head_dim": 8}, "metric": "time", "up_to": up_to, "reason": reason}


REMOVED = {"match": {"head_dim": 8}, "metric": "removed", "reason": "tidied up"}
NEW = {"match": {"head_dim": 8}, "metric": "new", "reason": "mends the base"}

# What a change may do beside slowing the kernel down.
EDITS = {
    "move the project": {"root": "python"},
    "move the sources": {"source": "kernels"},
    "rename the package": {"package": "fastpkg"},
    "rename the module": {"module": "fused"},
    "rename the function": {"function": "attend"},
    "rename the implementation": {"impl": "fused"},
    "rename a knob": {"knobs": ("tile",)},
    "add a knob": {"knobs": ("block", "stages")},
    "drop a knob": {"knobs": ()},
    "move the sweeps": {"configs": "sweeps"},
    "rename the sweep": {"sweep": "prefill"},
    "change the shapes": {"length": 32},
    "loosen the threshold": {"threshold": "900%"},
}
# What may be wrong with a base. The change mends it.
FLAWS = ("import", "call", "build", "sweep", "settings", "no settings", "sources")


def write(repo: Repo, layout: Layout) -> None:
    """Replaces the work tree. Beside `impl` there is always a kernel that stays as it is."""
    for entry in repo.path.iterdir():
        if entry.name != ".git":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    root, route, flaw = repo.path / layout.root, layout.route, layout.flaw
    package = Path(layout.source, layout.package)
    helper = f"SECONDS = {layout.seconds}\n"
    files = {
        ".gitignore": "generated.py\n",
        "asv.conf.json": "{oops" if flaw == "settings" else _settings(layout, package, root),
        f"{layout.configs}/{layout.sweep}.yaml": _sweep(layout),
        package / "__init__.py": "import lost" if flaw == "import" else "",
        package / f"{layout.module}.py": KERNEL.format(
            route=ROUTES[route].format(seconds=layout.seconds, root=root),
            function=layout.function,
            knobs="".join(f", {knob}=1" for knob in layout.knobs),
            first_line="assert False" if flaw == "call" else "",
        ),
        "other/steady.py": KERNEL.format(
            route=f"SECONDS = {FAST}", function="forward", knobs="", first_line=""
        ),
        "lib/helper.py": helper,
        "lib/table.txt": str(layout.seconds),
    }
    if flaw == "no settings":
        del files["asv.conf.json"], files[f"{layout.configs}/{layout.sweep}.yaml"]
    if route.startswith("ignored"):
        files[package / "generated.py"] = helper
    repo.write({root / name: text for name, text in files.items()})
    if route.endswith("link"):
        target = Path("../.." if route.startswith("relative") else root, "lib/helper.py")
        (root / package / "link.py").symlink_to(target)
    if route == "submodule":
        library = Repo(repo.path.parent / "library")
        library.commit("Change it", {"helper.py": helper})
        repo.git("clone", "--quiet", library.path, root / package / "vendor")
    if route == "installed copy":
        repo.write({repo.path.parent / "site-packages/helper.py": helper})


def python_path(repo: Repo, layout: Layout) -> str:
    """As after `pip install -e .`, the sources can be imported from the work tree."""
    repo.write({repo.path.parent / "site-packages/clock.py": CLOCK})
    folders = [repo.path.parent / "site-packages", repo.path / layout.root / layout.source]
    folders += [repo.path / layout.root / "lib"] * (layout.route == "PYTHONPATH")
    if layout.route == "another clone":
        repo.git("clone", "--quiet", "--branch", "main", ".", repo.path.parent / "other")
        folders.append(repo.path.parent / "other/lib")
    return ":".join(map(str, folders))


def commit_both(repo: Repo, base: Layout, head: Layout) -> None:
    write(repo, base)
    repo.commit("Base")
    repo.git("switch", "--create", "change")
    write(repo, head)
    repo.commit("Change")


def changed(base: Layout, *edits: str, **more) -> Layout:
    fields = {name: value for edit in edits for name, value in EDITS[edit].items()}
    return replace(base, **{"flaw": None, **fields, **more})


def _settings(layout: Layout, package: Path, root: Path) -> str:
    sources = [layout.source] * (layout.flaw != "sources") + ["other"]
    sources += ["lib"] * layout.route.endswith(" source")
    commands = [f"cp lib/helper.py {package}/generated.py"] * (layout.route == "built")
    if layout.route == "built from the work tree":
        commands.append(f"cp {root}/lib/helper.py {package}/generated.py")
    commands += ["false"] * (layout.flaw == "build")
    ours = {"sources": sources, "configs": layout.configs}
    return json.dumps({"attnbench": ours, "build_command": commands, "repo_subdir": layout.root})


def _sweep(layout: Layout) -> str:
    entry = {
        "call": f"{layout.package}.{layout.module}:{layout.function}",
        "knobs": list(layout.knobs),
    }
    shape = {"seq_len": layout.length, "head_dim": 8, "heads": 1}
    return yaml.safe_dump(
        {
            "device": "tpu" if layout.flaw == "sweep" else "cpu",
            "implementations": {layout.impl: entry, "steady": "steady:forward"},
            "matrix": {"impl": [layout.impl, "steady"], **shape, **dict.fromkeys(layout.knobs, 1)},
            "gate": {
                "threshold": layout.threshold,
                "accept": json.loads(json.dumps(layout.accept)),
            },
        }
    )
