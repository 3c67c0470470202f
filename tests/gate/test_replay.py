import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from attnbench.core.errors import UsageError
from attnbench.gate.decide import decide
from attnbench.gate.reports.markdown import MARKER
from attnbench.gate.shards import read_recordings
from attnbench.store.saved_gates import Recording, ShardOf, Version, dump_recording, read_recording
from gate_support import VERSIONS, make_case


def least_file(path, ratio):
    pair = {"rounds": [{"first": "base", "base": [1e-3], "head": [1e-3 * ratio]}]}
    path.write_text(json.dumps({"cases": [{"id": "x", "pairs": [pair] * 4}]}))
    return path


def shard_file(folder, index, ratio=1.0, *, count=2, plan="plan", **fields):
    shard = ShardOf(index=index, count=count, all_cases=count, plan=plan)
    cases = [make_case(ratio, ratio, ratio, id=f"case-{index}")]
    path = folder / f"{len(list(folder.iterdir()))}.json"
    path.write_text(dump_recording(Recording(cases=cases, shard=shard, **{**VERSIONS, **fields})))
    return path


def merged(*paths):
    return decide(*read_recordings(paths), merging=True)


def test_the_least_file_replays_at_any_threshold(repo):
    path = least_file(repo.path / "saved.json", 1.01)
    assert repo.run("attnbench", "gate", "--replay", path).returncode == 0
    done = repo.run("attnbench", "gate", "--replay", path, "--threshold", "0.5 %", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["cases"][0]["metrics"]["time"]["ratio"] == pytest.approx(1.01)


def test_a_terminal_without_unicode_still_gets_the_verdict(repo):
    path = least_file(repo.path / "saved.json", 1.5)
    done = repo.run("attnbench", "gate", "--replay", path, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (1, "")
    assert "1 slower" in done.stdout


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{", "is not JSON"),
        ("[]", "expected an object"),
        ("{}", "cases: Field required"),
        ('{"version": 2, "cases": []}', "format version 2"),
        *(
            (
                f'{{"cases": [{{"id": "x", "pairs": [{{"rounds": '
                f'[{{"first": "base", "base": [1], "head": {samples}}}]}}]}}]}}',
                "cases.0.pairs.0.rounds.0.head",
            )
            for samples in ("[]", "[0]", "[-1]", "[NaN]", "[null]")
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_fault(tmp_path, text, complaint):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        read_recording(tmp_path / "bad.json")


def test_a_missing_shard_is_never_green_and_hides_no_red(tmp_path):
    assert merged(tmp_path).verdict == "inconclusive"
    first, second, red = (
        shard_file(tmp_path, 1),
        shard_file(tmp_path, 2),
        shard_file(tmp_path, 2, 2),
    )
    assert merged(second, first).verdict == "pass"
    assert (merged(first).verdict, merged(first).reason) == ("inconclusive", "missing shard 2/2")
    assert merged(first, red).verdict == merged(red).verdict == "fail"


def test_a_shard_is_judged_at_the_whole_gates_rate(tmp_path):
    few, many = (merged(shard_file(tmp_path, 1, count=count)) for count in (1, 1000))
    assert few.cases[0].detectable < many.cases[0].detectable


@pytest.mark.parametrize(
    ("index", "fields", "complaint"),
    [
        (1, {}, "both shard 1"),
        (2, {"count": 3}, "numbers of shards differ"),
        (2, {"plan": "other"}, "cases or limits differ"),
        (2, {"head": Version(commit="c" * 40)}, "commits differ"),
    ],
)
def test_shards_of_different_gates_do_not_merge(tmp_path, index, fields, complaint):
    with pytest.raises(UsageError, match=complaint):
        merged(shard_file(tmp_path, 1), shard_file(tmp_path, index, **fields))


@pytest.fixture
def github():
    """A mock of the comments API, on loopback. Its first page is full of other comments."""
    comments = [{"id": number, "body": f"> {MARKER}"} for number in range(1, 101)]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = int(parse_qs(urlsplit(self.path).query)["page"][0])
            self.answer(comments[(page - 1) * 100 : page * 100])

        def do_POST(self):
            assert self.path == "/repos/owner/name/issues/7/comments"
            comments.append({"id": len(comments) + 1, **self.body()})
            self.answer({})

        def do_PATCH(self):
            number = int(self.path.removeprefix("/repos/owner/name/issues/comments/"))
            comments[number - 1].update(self.body())
            self.answer({})

        def body(self):
            return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

        def answer(self, document):
            self.send_response(200 if self.headers["Authorization"] == "Bearer good" else 403)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_REPOSITORY": "owner/name",
            "no_proxy": "127.0.0.1",
        }
        yield variables, comments
        server.shutdown()


def test_one_comment_is_updated_also_when_red(repo, github):
    variables, comments = github

    def gate(ratio, token):
        path = least_file(repo.path / "saved.json", ratio)
        env = {**variables, "GITHUB_TOKEN": token}
        return repo.run("attnbench", "gate", "--replay", path, "--comment", 7, env=env)

    assert gate(1, "good").returncode == 0
    assert "passed" in comments[100]["body"]
    assert gate(2, "good").returncode == 1
    assert len(comments) == 101
    assert "failed" in comments[100]["body"]
    refused = gate(1, "read-only")
    assert refused.returncode == 0
    assert "pull-requests: write" in refused.stderr
