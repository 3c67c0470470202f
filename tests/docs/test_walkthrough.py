"""A new user installs a wheel, and types every `console` block: the tutorial's, then the rest."""

import re
import sys

from asv_plugin.projects import OFFLINE, copy_attnbench, make_venv
from docs.pages import PAGES, blocks
from support import Repo, program_environment

# What depends on the machine: its name, its noise, units' prefixes, and commits' hashes.
VARYING = re.compile(
    r"AMD EPYC|within the noise|one result so far|\bsame\b|\wFLOP|\b[0-9a-f]{7,}\b"
)


def words(text):
    return set(re.findall(r"[A-Za-z]{3,}", text))


def install_from(tmp_path):
    """A clone, and the variables of an environment that has all but attnbench."""
    source = Repo(tmp_path / "attnbench")
    copy_attnbench(source)
    source.commit("Release")
    path = f"{make_venv(tmp_path / 'venv').parent}:{program_environment()['PATH']}"
    return source, {**OFFLINE, "PATH": path, "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""}


def type_in(session, repo, variables):
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", session):
        status = re.search(r"# exits with (\d)", command)
        done = repo.run("sh", "-ec", command, env=variables)
        printed = f"{command}\n{done.stdout}{done.stderr}"
        assert done.returncode == (int(status[1]) if status else 0), printed
        assert words(VARYING.sub("", shown)) <= words(done.stdout), printed


def test_the_manuals_commands_do_what_it_shows(repo, tmp_path):
    source, variables = install_from(tmp_path)
    built = source.run(sys.executable, "-m", "build", "--wheel", "--no-isolation")
    assert built.returncode == 0, built.stdout + built.stderr
    variables["ATTNBENCH"] = str(*source.path.glob("dist/*.whl"))

    for page in sorted(PAGES, key=lambda page: page != "tutorial"):
        for language, text in blocks(page):
            if language == "console":
                type_in(text, repo, variables)
            elif named := re.match(r"# ([\w/]+\.(py|yaml))\n", text):
                repo.write({named[1]: text})
        if page == "tutorial":
            assert not repo.git("status", "--porcelain")

    where = repo.run("python", "-c", "import attnbench; print(attnbench.__file__)", env=variables)
    assert where.stdout.startswith(str(tmp_path / "venv"))
    site = repo.path / "reports" / "html"
    scripts = re.findall(r'src="([^"?]+)', (site / "index.html").read_text())
    assert "Use smaller chunks" in "".join((site / name).read_text() for name in scripts)


def test_a_git_url_installs_what_a_wheel_does(repo, tmp_path):
    source, variables = install_from(tmp_path)
    variables["ATTNBENCH"] = f"git+{source.path.as_uri()}"
    type_in(blocks("tutorial")[0][1], repo, variables)
    session = "$ attnbench plan prefill\nflash\n$ attnbench init --workflows\nwrote gate\n"
    type_in(session, repo, variables)
