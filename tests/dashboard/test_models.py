"""The view of whole models, from records with made-up times."""

import pytest

from attnbench.core.results import Measurement
from attnbench.sweep.one_off import one_off_sweep
from history.made_up import record

AXES = {"model": "qwen3.5-35b", "impl": "flash,sdpa,fla", "requests": "4q1s1k,4q1s4k"}


def test_a_total_is_stacked_by_kind_of_layer_over_contexts_and_commits(open_site, tmp_path):
    def measurement(case, commit):
        if case.impl == "fla" and commit == 1:
            return Measurement(status="wrong", reason="it is off")
        a_key = {"flash": 1e-6 * (commit + 1), "sdpa": 2.5e-6}.get(case.impl)
        return Measurement(
            status="ok", timer="cupti", samples=(a_key * case.kv_len if a_key else 1e-3,)
        )

    jobs = one_off_sweep([*AXES.items()], has_gpu=True).jobs
    for commit in range(3):
        record(tmp_path, commit, *(job.result(measurement(job.case, commit)) for job in jobs))
    site = open_site(tmp_path).open("view=models")
    by_context, by_commit = site.series(0), site.series(1)
    assert by_context["gated delta × 30"]["y"] == pytest.approx([0.03, 0.03])
    assert by_context["full × 10"]["y"] == pytest.approx([0.0256, 0.1024])  # SDPA has overtaken
    assert by_commit["full × 10"]["x"] == [0, 2]
    assert by_commit["full × 10"]["y"] == pytest.approx([0.04096, 0.1024])
    assert any(tick.endswith("no total") for tick in site.drawn(".xtick"))
    assert "left out: vision (27 layers)" in site.text()
    assert [row["Fastest"].split("/")[0] for row in site.export("models")] == ["fla", "sdpa"] * 2
    assert len([*site.views()]) > 1  # no other view stumbles on another operator's cases


def test_a_model_with_no_total_has_its_table_and_no_empty_chart(tmp_path, open_site):
    jobs = one_off_sweep([*AXES.items()], has_gpu=True).jobs
    timed = Measurement(status="ok", timer="cupti", samples=(1e-3,))
    record(tmp_path, 0, *(job.result(timed) for job in jobs if job.case.impl == "flash"))
    site = open_site(tmp_path).open("view=models")
    assert "nothing was timed" in site.text()
    assert "Attention in one step" not in site.text()
