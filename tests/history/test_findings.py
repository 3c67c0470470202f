"""What there is to act on: grouped, named, and ranked by its size today."""

from attnbench.history.changes import analyse
from attnbench.history.findings import find_findings
from attnbench.history.load import load_history
from history.made_up import hash_of, outcome, record


def findings(results, kind="worse"):
    (machine,) = load_history(results).machines
    found = analyse(machine)
    every = find_findings(machine, [*found.changes, *found.failures])
    return [each for each in every if each.kind == kind]


def test_a_group_is_named_by_what_sets_its_cases_apart(tmp_path):
    for number in range(3):
        cases = [
            outcome(1 + causal * n / 20480 * (number > 0), n=n, case={"causal": causal})
            for causal in (False, True)
            for n in (2048, 4096)
        ]
        record(tmp_path, number, *cases)
    (finding,) = findings(tmp_path)
    assert finding.title == "flash main is 10 to 20% slower for causal (2 cases)"
    assert finding.details == ["noise 3%", "nothing gained in the same commits"]


def test_what_is_left_of_a_slowdown_sets_its_size_and_its_rank(tmp_path):
    for number, (mended, lasting) in enumerate([(1, 1), (1.5, 1), (1.5, 1.2), (1.1, 1.2)]):
        record(tmp_path, number, outcome(mended, sweep="mended"), outcome(lasting, sweep="lasting"))
    first, second = findings(tmp_path)
    assert first.title == "flash lasting is 20% slower (1 case)"
    assert second.title == "flash mended is 10% slower (1 case)"
    assert "at first 50%" in second.details


def test_a_trade_is_named_and_a_finding_keeps_its_id(tmp_path):
    ids = set()
    for number in range(4):
        size = 2 if number else 1
        record(tmp_path, number, outcome(1 / size, peak_bytes=size**2 * 10**6))
        ids |= {each.id for each in findings(tmp_path)}
    (finding,) = findings(tmp_path)
    assert finding.title == "flash main takes 4.00× more memory (1 case)"
    assert "in return, 2.00× faster" in finding.details and ids == {finding.id}


def test_cases_with_different_suspects_keep_their_own_ranges(tmp_path):
    record(tmp_path, 0, outcome(1), outcome(1, sweep="rare"))
    record(tmp_path, 1, outcome(1))
    record(tmp_path, 2, outcome(3), outcome(2, sweep="rare"))
    wide = f"somewhere in 2 commits, {hash_of(0)[:8]}..{hash_of(2)[:8]}"
    assert [each.whereabouts for each in findings(tmp_path)] == ["", wide]


def test_a_peer_that_fails_from_the_start_is_nothing_to_act_on(tmp_path):
    ran = outcome(1, impl="fa4", library="flash-attn-4 4.0")
    record(tmp_path, 0, ran, outcome(impl="fa4", n=64, status="wrong", reason="off"))
    assert (len(findings(tmp_path, "failing")), len(findings(tmp_path, "excused"))) == (0, 1)


def test_what_is_in_doubt_comes_after_all_that_is_sure(tmp_path):
    for number, (ours, peer) in enumerate([(1, 1), (1.035, 1.005)]):
        hungry = outcome(ours, peak_bytes=(1 + number) * 10**6)
        record(tmp_path, number, hungry, outcome(peer, impl="sdpa"))
    (machine,) = load_history(tmp_path).machines
    every = find_findings(machine, analyse(machine).changes)
    assert [each.kind for each in every] == ["worse", "unconfirmed"]
