import functools
import pickle
import threading

import nbformat
from nbclient import NotebookClient

import attnbench
from attnbench.measure.sending import pickled
from support import HAS_GPU, ROOT, program_environment


def test_a_cached_function_is_sent_without_what_it_holds():
    def make_lock():
        return threading.Lock()

    make_lock.__module__ = "__main__"
    cached = functools.lru_cache(maxsize=3)(make_lock)
    cached()
    sent = pickle.loads(pickled(cached))
    assert sent() is sent() is not cached()
    assert sent.cache_info().maxsize == 3


def test_a_notebooks_functions_and_triton_kernels_are_measured_in_a_worker(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("results.to_json('run.json')"))
    variables = program_environment({"IPYTHONDIR": str(tmp_path / "ipython")})
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path, env=variables)

    rows = attnbench.load(tmp_path / "run.json").rows
    assert [(row["impl"], row["status"]) for row in rows] == 2 * [
        (impl, "ok") for impl in ("plain", "fused", "sdpa")
    ], [row["reason"] for row in rows]
    (kernel,) = rows[1]["kernels"]
    assert (kernel["name"], "num_warps: 4" in kernel["autotuned"]) == ("whole_head", True)
    assert (rows[1]["timer"] == "interpreter") != HAS_GPU

    table, frame, figure = (cell.outputs[-1].data for cell in notebook.cells[-4:-1])
    assert "<table" in table["text/html"] and "Fastest" in table["text/html"]
    assert "error.rms" in frame["text/html"]
    assert "plain" in [bar["name"] for bar in figure["application/vnd.plotly.v1+json"]["data"]]
