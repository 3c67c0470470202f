"""What was stored of one capture does not stand for another of the same name."""

from dataclasses import replace

from attnbench.measure.supervisor import Supervisor
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.project.subject import Subject
from attnbench.store.recorder import Recorder
from attnbench.store.records import CountersRecord
from attnbench.sweep.model import Job
from history.made_up import commit, outcome


def test_a_new_capture_is_neither_resumed_nor_skipped_nor_given_the_old_counts(tmp_path):
    first, second = (outcome(1e-3, case={"inputs_digest": digest}) for digest in ("a", "b"))
    old = Job(sweep="main", case=first.case, implementation=BUILT_IN["flash"])
    new, at = replace(old, case=second.case), commit(0)
    recorder = Recorder(
        results_dir=tmp_path, machine="box", commit_url=None, shard=None, quick=False, warn=print
    )
    recorder.begin(at, Supervisor(Subject()), [])
    recorder.add(old, first)
    counts = {"hbm_read_bytes": 1, "hbm_write_bytes": 1, "l2_bytes": 1}
    recorder.add_counters(CountersRecord(sweep="main", id=old.case.id, **counts))
    for standing in (recorder.resumable, recorder.already_measured):
        assert (list(standing(at, [old])), list(standing(at, [new]))) == ([old.key], [])
    recorder.add(old, first)
    assert list(recorder.standing(at).counters) == [old.key]
    recorder.add(new, second)
    assert not recorder.standing(at).counters
