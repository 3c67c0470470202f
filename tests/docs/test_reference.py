"""What the manual shows but cannot run here is valid, and its tables and links are complete."""

import re
import shlex
from importlib import import_module
from itertools import takewhile

import pytest
import torch
import typer
from asv.commands import make_argparser

import attnbench
from attnbench.cli import COMMANDS
from attnbench.cli.axes import split_axes
from attnbench.measure.work_tree import load_sweeps
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.sweep.load import load_sweep
from attnbench.sweep.select import select_jobs
from docs.pages import PAGES, blocks, prose
from support import ROOT


def commands(script):
    """The words of each call of attnbench or asv, also where another command wraps it."""
    for line in script.replace("\\\n", " ").splitlines():
        line = re.sub(r"\$\([^)]*\)|\\?\$\w+", "1", line)
        words = shlex.split(line, comments=True)
        for number, word in enumerate(words):
            if word in ("attnbench", "asv"):
                yield list(takewhile(lambda each: each[0] not in ">|&", words[number:]))
            elif word.startswith(("attnbench ", "asv ")):
                yield from commands(word)


def shell_text(page):
    inline = re.findall(r"`((?:attnbench|asv) [a-z-]+ [^`\n]+)`", prose(page))
    fenced = (text for language, text in blocks(page) if language == "sh")
    return "\n".join([*fenced, *(each for each in inline if " -" in each)])


def check_attnbench(name, *arguments):
    app = typer.Typer(add_completion=False)
    app.command()(import_module(f"attnbench.cli.{name}").command)
    given = typer.main.get_command(app).make_context(name, list(arguments)).params
    chosen = given.get("words") or given.get("names") or ()
    names, axes = split_axes(chosen)
    if chosen and not given.get("replay") and (axes or name != "exec"):
        sweeps = load_sweeps(names, None, axes)
        assert select_jobs(sweeps, case_globs=given.get("case_globs") or ()), arguments


@pytest.mark.parametrize("page", PAGES)
def test_commands_have_real_options_and_select_cases(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with attnbench.capture("calls.safetensors"):
        for _ in range(6):
            torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 2, 4, 8))
    for program, *arguments in commands(shell_text(page)):
        if program == "asv":
            make_argparser()[0].parse_args(arguments)
        else:
            check_attnbench(*arguments)
    for script in re.findall(r"\btools/[\w/.-]+\w", PAGES[page].read_text()):
        assert (ROOT / script).exists()


@pytest.mark.parametrize("page", PAGES)
def test_sweeps_load(page, tmp_path):
    for language, text in blocks(page):
        if language == "yaml" and "script:" not in text:
            whole = text if "matrix:" in text else text + "matrix: {impl: flash, N: 8, d: 64}"
            (tmp_path / "a.yaml").write_text(whole)
            assert load_sweep(tmp_path / "a.yaml", has_gpu=True).jobs


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(path.stem))
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{target}#{anchor}"


@pytest.mark.parametrize(
    ("names", "pages"),
    [
        (DEFAULT_OPERATOR.all_axes(), ["sweeps"]),
        (BUILT_IN, ["sweeps", "peers"]),
        (COMMANDS, ["commands"]),
    ],
)
def test_everything_is_described(names, pages):
    text = "".join(map(prose, pages))
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if f"docs/{page}.md" not in prose("README")] == ["README"]
