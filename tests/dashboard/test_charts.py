"""The charts that the field looks at, a user's own kernel among them, and saving each one."""

import struct
from dataclasses import replace
from itertools import product
from xml.etree import ElementTree

import pytest
from pytest import approx

from attnbench.measure.results import Ceilings, Kernel
from attnbench.store.files import RecordWriter
from history.made_up import hash_of, outcome, record, run_record
from support import Repo

FA3 = {"impl": "fa3", "library": "flash_attn_interface 3.0"}
# BLOCK_M, split and stages, and the time in ms. As in a tuner's sweep, it is no full grid.
TUNED = {(64, 1, 2): 4, (64, 2, 2): 3, (64, 2, 3): 0.5, (128, 1, 2): 2, (128, 1, 3): 2.5}


def grid():
    for d, causal, n in product((128, 64), (True, False), (2048, 1024)):
        shape = {"n": n, "sweep": "grid", "case": {"head_dim": d, "causal": causal}}
        yield outcome(n / 1024e3, **shape, figures={"error": 3e-4})
        yield outcome(n / 512e3, **shape, impl="sdpa", figures={"error": 1e-4})
        yield outcome(n / 2048e3, **shape, **FA3, figures={"error": 2e-4})
        yield outcome(**shape, impl="fa2", status="skipped", reason="not installed")


def with_feature(sweep, name, value, ours, theirs):
    shape = {"sweep": sweep, "case": {"heads": 16, "features": ((name, value),) if value else ()}}
    return outcome(ours, **shape), outcome(theirs, **shape, **FA3)


def tuned():
    for n, (values, time) in product((1024, 2048), TUNED.items()):
        knobs = tuple(zip(("BLOCK_M", "split", "stages"), values, strict=True))
        yield outcome(time * n / 1024e3, impl="mine", n=n, sweep="tuned", case={"knobs": knobs})


def training(merge):
    kernels = (Kernel(name="main", seconds=3e-3), Kernel(name="merge", seconds=merge))
    return outcome(3e-3 + merge, sweep="training", case={"pass_": "both"}, kernels=kernels)


@pytest.fixture(scope="module")
def site(open_site, tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("project"))
    config = '{"results_dir": "out", "attnbench": {"sources": ["src"]}}'
    sweep = "{matrix: {impl: [flash, sdpa], seq_len: 1k, head_dim: 64}, baseline: sdpa}"
    repo.write(
        {"asv.conf.json": config, "configs/grid.yaml": sweep, "src/attnkernels/__init__.py": ""}
    )
    record(repo.path / "out", 0, training(1e-3))
    record(
        repo.path / "out",
        1,
        training(2e-3),
        *grid(),
        *tuned(),
        *with_feature("models", "model", "llama3-8b", 1e-3, 1.5e-3),
        *with_feature("serving", "page_size", 16, 1e-3, 1.005e-3),
        *with_feature("inputs", "inputs", None, 1e-3, 2e-3),
        *with_feature("inputs", "inputs", "peaked", 3e-3, 2e-3),
        *(outcome(n / 1e6, n=n, sweep="narrow") for n in (4000, 4096, 4097)),
        outcome(status="error", reason="crashed", n=8192, sweep="narrow"),
    )
    return open_site(repo.path / "out", viewport={"width": 1440, "height": 900})


def test_the_leaderboard_has_a_panel_for_each_head_size_and_mask(site):
    site.open("view=leaderboard&sweep=grid")
    assert site.page.locator(".columns h2").all_inner_texts() == [
        f"forward · bf16 · d={d}{mask}" for d in (64, 128) for mask in ("", " · causal")
    ]
    teraflops = {name: bars["y"] for name, bars in site.series().items()}
    assert teraflops == {"flash": [1, 2], "fa3": [2, 4], "sdpa": [0.5, 1]}
    assert "Against sdpa" in site.text("thead")  # the sweep's baseline
    assert site.text("tbody tr:first-child").endswith("2.00× slower 2.00× faster")


def test_each_model_and_serving_batch_has_its_winner(site):
    site.open("view=leaderboard")
    model = site.text("[data-table=models] tbody")
    assert model.startswith("llama3-8b") and model.endswith("1.50× faster")
    assert site.text("[data-table=serving-batches] tbody").endswith("within noise")
    flash, _ = site.export("models")
    assert (flash["Winner"], flash["Best peer"], flash["Speed-up over it"]) == (
        "flash",
        "fa3",
        "1.5",
    )


def test_error_against_speed(site):
    points = site.open("view=accuracy&sweep=grid&case=N1024").series()
    assert {name: (each["x"], each["y"]) for name, each in points.items()} == {
        "flash": ([1e12], [3e-4]),
        "sdpa": ([5e11], [1e-4]),
        "fa3": ([2e12], [2e-4]),
    }


def test_time_by_kind_of_input(site):
    bars = site.open("view=inputs").series()
    assert (bars["flash"]["y"], bars["fa3"]["y"]) == ([1, 3], [2, 2])
    assert site.drawn(".x") == ["peaked", "normal"]
    assert site.text("tbody tr:first-child").endswith("peaked 3 ms 3.00× slower")


def test_each_kernels_share_on_both_sides(site):
    rows = site.open("view=compare&sweep=training").export("kernels")
    shares = {(row["Side"], row["Kernel"]): float(row["Share"]) for row in rows if row["Share"]}
    assert shares == approx(
        {
            ("Base", "main"): 0.75,
            ("Base", "merge"): 0.25,
            ("Head", "main"): 0.6,
            ("Head", "merge"): 0.4,
        }
    )
    assert site.text("[data-table=kernels] tbody").endswith("2 ms 40% 2.00× slower")


def test_kernels_that_overlap_or_leave_gaps_never_contradict_the_calls_time(open_site, tmp_path):
    for number, merge in enumerate([2e-6, 17e-6]):
        kernels = (Kernel(name="main", seconds=15e-6), Kernel(name="merge", seconds=merge))
        record(tmp_path, number, outcome(20e-6, kernels=kernels))
    site = open_site(tmp_path).open("view=compare")
    assert site.drawn(".label") == [
        *("20 µs", "20 µs"),
        *("75%", "15 µs · overlaps"),
        *("10%", "17 µs · overlaps"),
    ]
    assert site.series()["2. merge"]["x"] == approx([15e-6, 0])
    assert [row["Share"] for row in site.export("kernels") if row["Side"] == "Head"] == [""] * 3
    assert "Kernels overlap" in site.text()
    assert site.text("[data-table=kernels] tbody").endswith("may include waiting")


@pytest.mark.parametrize(
    ("address", "columns"), [("", ["2", "1"]), ("columns=BLOCK_M&rows=stages", ["128", "64"])]
)
def test_any_knobs_make_a_map_with_every_configuration_and_one_best(site, address, columns):
    cells = site.open(f"view=blocks&case=N1024&{address}").series()[""]
    assert len(set(zip(cells["x"], cells["y"], strict=True))) == len(TUNED)
    assert [label for label in cells["labels"] if "★" in label] == ["500 µs ★ best"]
    assert site.drawn(".x") == columns


def test_a_kernel_swept_only_with_knobs_meets_its_peers_at_its_best(site):
    rows = site.open("sweep=tuned").export("peers")
    assert {(row["Peer"], row["Speed-up"]) for row in rows} == {("sdpa", "4"), ("fa3", "1")}
    assert all(row["Case"].endswith("BLOCK_M=64/split=2/stages=3") for row in rows)
    assert "mine, at its best" in site.open("view=leaderboard&sweep=tuned").series()


def test_a_shape_that_two_sweeps_tune_has_one_best(open_site, tmp_path):
    def setting(sweep, block, seconds, n=1024):
        return outcome(seconds, impl="mine", n=n, sweep=sweep, case={"knobs": (("BLOCK", block),)})

    # 128 was the fastest, but its later result is the one that counts.
    coarse = [
        setting("coarse", block, 1e-3 * 128 / block, n)
        for block, n in product((16, 128), (1024, 2048))
    ]
    record(tmp_path, 0, *coarse)
    record(tmp_path, 1, setting("fine", 64, 2e-3), setting("fine", 128, 3e-3))
    site = open_site(tmp_path).open("view=blocks&case=N1024")
    assert site.drawn(".label").count("★ best") == 1
    assert site.series()[""]["labels"] == ["8 ms 4.00× slower", "3 ms 1.50× slower", "2 ms ★ best"]
    assert "from different commits" in site.text(".columns header")
    rows = site.open("view=leaderboard").export("dense-batches")
    assert [row["Case"].split("/")[-1] for row in rows] == ["BLOCK=64", "BLOCK=128"]
    assert site.drawn(".x") == ["2k", "1k"]  # in one chart


@pytest.mark.parametrize("view", ["history", "scaling", "roofline"])
def test_variants_have_names_and_colours_of_their_own(site, view):
    lines = site.open(f"view={view}&sweep=tuned").series()
    colours = {each["color"] for name, each in lines.items() if name.startswith("mine BLOCK_M=")}
    assert len(colours) == len(TUNED)


def test_each_roof_has_a_mark_of_its_own(open_site, tmp_path):
    peaks = {"bf16": 4e12, "fp16": 4.1e12, "fp8": 8e12}
    ceilings = {"cuda": Ceilings(bytes_per_second=1e11, flops_per_second=peaks)}
    writer = RecordWriter(tmp_path, "box", "env", replace(run_record(0), ceilings=ceilings))
    writer.add(*(outcome(1e-3, case={"dtype": dtype}) for dtype in peaks))
    site = open_site(tmp_path).open("view=roofline")
    marks = site.page.locator(".legend[data-name$=roof] .marker").all()
    assert len({mark.get_attribute("d").count("L") for mark in marks}) == 3  # by their corners
    assert site.series(role="ridge")["fp8 roof"]["y"] == [8e12]


def test_scaling_fits_no_exponent_to_a_narrow_range_and_marks_a_crash(site):
    row = site.open("view=scaling&sweep=narrow").text("tbody")
    assert "4000 to 4097 is too narrow to fit" in row and "error at N=8k" in row
    assert site.series()["flash"]["failed"] == [8192]


def test_every_chart_saves_as_a_picture_and_as_its_cases(site):
    without = []
    for view in site.views():
        if not site.page.locator(".chart").count():
            without.append(view)
            continue
        picture = ElementTree.parse(site.save("SVG")).getroot()
        assert any(words.endswith(f"{hash_of(1)[:8]} on box") for words in picture.itertext()), view
        assert not any("var(" in value for node in picture.iter() for value in node.attrib.values())
        rows = site.export(0)
        assert {row["Machine"] for row in rows} == {"box"}
        assert hash_of(1) in {row["Commit"] for row in rows}
        cases = [(row["Commit"], row["Sweep"], row["Case"], row.get("Kernel")) for row in rows]
        assert len(set(cases)) == len(cases), view
    assert without == ["overview"]
    # The PNG is drawn from the SVG, at twice its size.
    size = struct.unpack(">II", site.save("PNG").read_bytes()[16:24])
    assert size == tuple(2 * int(picture.get(side)) for side in ("width", "height"))
