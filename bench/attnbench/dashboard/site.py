"""Writing the site: `index.html`, and beside it one folder of styles, data and plotly.js."""

import hashlib
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import jinja2

from attnbench.core.drafts import replacing, replacing_folder
from attnbench.core.errors import UsageError
from attnbench.dashboard.payload import compact, documents
from attnbench.history.load import History, load_history

ASSETS = "attnbench-assets"
_HERE = Path(__file__).parent
_STATIC = _HERE / "static"
_SIGNATURE = '<meta name="generator" content="attnbench">'


def build_dashboard(results_dir: Path, out_dir: Path, *, asv_link: str | None = None) -> Path:
    """Returns the page. Replaces an earlier dashboard in `out_dir`, and touches nothing else."""
    page = out_dir / "index.html"
    try:
        if page.exists() and _SIGNATURE not in page.read_text("utf-8", errors="replace"):
            raise UsageError(f"{page} is not attnbench's dashboard: choose another --out folder")
        if results_dir.resolve().is_relative_to((out_dir / ASSETS).resolve()):
            raise UsageError(f"the dashboard replaces {out_dir / ASSETS}, which holds the results")
        history = load_history(results_dir)
        if page.exists() and not history.machines and _shows_results(out_dir):
            raise UsageError(f"{results_dir} holds no results, so {page} is left as it was")
        template = jinja2.Template((_HERE / "index.html").read_text("utf-8"), autoescape=True)
        # Both are written in full before either takes its place.
        with replacing(page) as draft, replacing_folder(out_dir / ASSETS) as assets:
            stamp = _write_assets(history, assets, asv_link)
            html = template.render(
                project=history.project, assets=ASSETS, stamp=stamp, modules=_modules()
            )
            draft.write_text(html, "utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot build the dashboard in {out_dir}: {error}") from None
    return page


def _shows_results(out_dir: Path) -> bool:
    return any(path.stem != "summary" for path in (out_dir / ASSETS).glob("data/*.js"))


def _modules() -> dict[str, str]:
    """An import map. A page on disk may not import files, so each module is its own address."""
    sources = {
        f"dashboard/{path.relative_to(_STATIC).as_posix()}": path.read_text("utf-8")
        for path in sorted(_STATIC.rglob("*.js"))
    }
    return {
        name: "data:text/javascript;charset=utf-8," + quote(f"{source}//# sourceURL={name}")
        for name, source in sources.items()
    }


def _write_assets(history: History, folder: Path, asv_link: str | None) -> str:
    """Returns a digest of them, which keeps a browser from mixing cached files with new ones."""
    digest = hashlib.blake2b(digest_size=6)

    def write(name: Path | str, content: bytes) -> None:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
        digest.update(content)

    # A page on disk may not fetch JSON either, but it may run a plain script.
    def write_data(name: str, document: object) -> None:
        write(f"data/{name}.js", f"document.currentScript.data={compact(document)};\n".encode())

    for path in sorted(path for path in _STATIC.rglob("*") if path.suffix in (".css", ".svg")):
        write(path.relative_to(_STATIC), path.read_bytes())
    write("plotly.min.js", (files("plotly") / "package_data" / "plotly.min.js").read_bytes())
    for name, document in documents(history, asv_link):
        write_data(name, document)
    return digest.hexdigest()
