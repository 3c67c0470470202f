"""The charts that the field looks at, a user's own kernel among them, and saving each one."""

import re
import struct
from dataclasses import replace
from itertools import product
from xml.etree import ElementTree

import pytest
from pytest import approx

from attnbench.core.results import Ceilings, Conditions, Kernel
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
    assert site.text("tbody tr:first-child").endswith("2.00× slower 2.00× faster sdpa 2 ms")


def test_models_and_serving_batches_have_a_chart_of_every_entrant(site):
    for sweep, speed, verdict in (("models", 1 / 1.5, "faster"), ("serving", 1 / 1.005, "same")):
        bars = site.open(f"view=leaderboard&sweep={sweep}").series()
        assert {name: each["x"] for name, each in bars.items()} == {
            "flash": [1],
            "fa3": [approx(speed)],
        }
        (row,) = site.export("leaderboard")
        assert (row["Best peer"], row["Against it: verdict"]) == ("fa3", verdict)


def test_query_counts_on_one_cache_share_a_chart(open_site, tmp_path):
    record(tmp_path, 0, *(outcome(1e-3, n=n, case={"kv_len": 8192}) for n in (1, 16, 64)))
    site = open_site(tmp_path).open("view=leaderboard")
    assert site.drawn(".xtick") == ["1", "16", "64"] and site.drawn(".xtitle") == ["Queries"]


def test_accuracy_leads_with_the_trade_and_claims_no_gain_from_rounding(open_site, tmp_path):
    cache = {"features": (("kv_dtype", "fp8"),)}
    runs = [(1e-3, 1e-4, {}), (5e-4, 1e-3, {"dtype": "fp8"}), (8e-4, 5e-5, cache)]
    ours = [outcome(time, case=case, figures={"error": error}) for time, error, case in runs]
    record(tmp_path, 0, *ours, outcome(3e-3, **FA3, figures={"error": 5e-5}))
    site = open_site(tmp_path).open("view=accuracy")
    assert site.text("[data-table=precisions] tbody") == (
        "flash fp8 · 1 case 2.00× faster over 10.00× more error "
        "flash fp8 cache · 1 case 1.25× faster error not known"
    )
    assert site.text("[data-table=best-peer] tbody").endswith("3.00× faster 2.00× more error")
    twin = site.series()["flash fp8"]
    assert (twin["x"], twin["y"], site.page.locator(".chart").count()) == ([2], [approx(10)], 2)


def test_time_by_kind_of_input(site):
    bars = site.open("view=inputs").series()
    assert (bars["flash"]["y"], bars["fa3"]["y"]) == ([1, 3], [2, 2])
    assert site.drawn(".xtick") == ["normal", "peaked"]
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
    assert {name: (bars["y"], bars["text"]) for name, bars in site.series().items()} == {
        "Whole call": ([0, 2], ["20 µs", "20 µs"]),
        "1. main": ([1, 3], ["75%", "15 µs · overlaps"]),
        "2. merge": ([1, 4], ["10%", "17 µs · overlaps"]),
    }
    assert [row["Share"] for row in site.export("kernels") if row["Side"] == "Head"] == [""] * 3
    assert "Kernels overlap" in site.text()
    assert site.text("[data-table=kernels] tbody").endswith("may include waiting")


@pytest.mark.parametrize(
    ("address", "columns"), [("", ["1", "2"]), ("columns=BLOCK_M&rows=stages", ["64", "128"])]
)
def test_any_knobs_make_a_map_with_every_configuration_and_one_best(site, address, columns):
    cells = site.open(f"view=blocks&case=N1024&{address}").series()["settings"]
    assert len(set(zip(cells["x"], cells["y"], strict=True))) == len(TUNED)
    assert [label for label in cells["text"] if "★" in label] == ["500 µs<br>★ best"]
    assert site.drawn(".xtick") == columns


def test_a_kernel_swept_only_with_knobs_meets_its_peers_at_its_best(site):
    rows = site.open("sweep=tuned").export("peers")
    assert {(row["Peer"], row["Speed-up"]) for row in rows} == {("sdpa", "4"), ("fa3", "1")}
    assert all(row["Case"].endswith("BLOCK_M=64/split=2/stages=3") for row in rows)
    assert "mine, at its best" in site.open("view=leaderboard&sweep=tuned").series()


def setting(block, seconds=None, **options):
    knobs = (("BLOCK", block),) if block else ()
    return outcome(seconds, impl="mine", case={"knobs": knobs}, **{"sweep": "tuning", **options})


def stars(site):
    return [text for text in site.series()["settings"]["text"] if "★" in text]


def test_an_old_search_keeps_its_own_default_and_peers_and_says_that_it_is_old(open_site, tmp_path):
    def main(seconds):
        return setting(None, seconds, sweep="main"), outcome(seconds * 2, impl="sdpa")

    record(tmp_path, 0, setting(16, 8e-3), setting(32, 3e-3), *main(4e-3))
    record(tmp_path, 1, *main(1e-3))
    site = open_site(tmp_path).open("view=blocks")
    assert "default · 4 ms<br>1.33×" in site.series()["settings"]["text"]
    assert f"{hash_of(0)[:8]} on box, before the latest commit" in site.text(".chart footer")
    new, old = site.open("view=leaderboard").export("leaderboard")
    assert (new["Commit"], old["Commit"]) == (hash_of(1), hash_of(0))
    assert float(old["Against it (ratio of times)"]) == approx(3 / 8)
    assert site.text("tbody").count("last measured at") == 1


def test_the_star_heeds_the_default_and_no_filter(open_site, tmp_path):
    crash = setting(64, status="error", reason="could not acquire the resource")
    record(tmp_path, 0, setting(None, 1e-3), setting(16, 3.8e-3), setting(32, 5e-3), crash)
    site = open_site(tmp_path)
    for filters in ("", "case=BLOCK%3D32"):
        assert stars(site.open(f"view=blocks&{filters}")) == ["default · 1 ms<br>★ best"]
    assert "error" in site.series()["settings"]["text"]


def test_a_disturbed_setting_is_not_the_same_as_the_best(open_site, tmp_path):
    shared = setting(64, 5e-3, conditions=Conditions(other_processes=1))
    record(tmp_path, 0, setting(16, 1e-3), setting(32, 1.01e-3), shared)
    labels = open_site(tmp_path).open("view=blocks").series()["settings"]["text"]
    assert labels == ["1 ms<br>★ best", "1.01 ms<br>same", "5 ms<br>5.00×?"]


@pytest.mark.parametrize("library", [None, "attnbench 0.2.0"], ids=["in our clone", "installed"])
def test_a_skipped_default_hides_no_setting_and_naive_is_no_peer(open_site, tmp_path, library):
    default = setting(None, status="skipped", reason="it needs a block size")
    naive = outcome(1e-3, impl="naive", sweep="tuning", library=library)
    absent = outcome(impl="fa2", sweep="tuning", status="skipped", reason="x is not installed")
    record(tmp_path, 0, default, setting(16, 3e-3), setting(32, 2e-3), naive, absent)
    site = open_site(tmp_path)
    assert stars(site.open("view=blocks")) == ["2 ms<br>★ best"]
    (row,) = site.open("view=leaderboard").export("leaderboard")
    assert (row["Case"][-8:], row["Best peer"], row["The others"]) == ("BLOCK=32", "", "naive 1 ms")


@pytest.mark.parametrize("view", ["history", "scaling", "roofline"])
def test_variants_have_names_and_colours_of_their_own(site, view):
    lines = site.open(f"view={view}&sweep=tuned").series()
    colours = {each["color"] for name, each in lines.items() if name.startswith("mine BLOCK_M=")}
    assert len(colours) == len(TUNED)


def test_each_dtype_has_its_own_roof_and_a_tile_that_tops_its_table(open_site, tmp_path):
    ceilings = {
        "cuda": Ceilings(bytes_per_second=1e11, flops_per_second={"bf16": 4e12, "fp8": 8e12})
    }
    writer = RecordWriter(tmp_path, "box", "env", replace(run_record(0), ceilings=ceilings))
    # The short case has the lower rate, but is nearer to its roof, which is the memory's.
    writer.add(outcome(5e-4), outcome(1e-5, n=64), outcome(5e-4, case={"dtype": "fp8"}))
    site = open_site(tmp_path).open("view=roofline")
    assert [site.series(chart)["roof"]["y"][-1] for chart in (0, 1)] == [4e12, 8e12]
    tops = site.page.locator("tbody tr:first-child b").all_inner_texts()
    assert site.page.locator(".tile strong").all_inner_texts() == tops == ["63%", "25%"]


def test_scaling_fits_no_exponent_to_a_narrow_range_and_marks_a_crash(site):
    row = site.open("view=scaling&sweep=narrow").text("tbody")
    assert "4000 to 4097 is too narrow to fit" in row and "error at N=8k" in row
    assert site.series(role="failed")["flash"]["x"] == [8192]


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
    assert without == ["overview", "models"]  # these results name no model
    size = struct.unpack(">II", site.save("PNG").read_bytes()[16:24])
    assert size == tuple(2 * int(picture.get(side)) for side in ("width", "height"))


def test_a_hidden_series_leaves_no_trace_and_no_hole_in_a_saved_chart(site):
    site.open("view=leaderboard&sweep=grid")
    site.page.locator(".legend .traces", has_text="fa3").first.click()
    site.page.wait_for_url("**/*hide-*")
    picture = ElementTree.parse(site.save("SVG")).getroot()
    assert "fa3" not in picture.itertext() and "sdpa" in picture.itertext()
    bars = picture.iterfind(".//*[@class='trace bars']//{*}path")
    edges = sorted(
        tuple(map(float, re.match(r"M([\d.]+).*H([\d.]+)", bar.get("d")).groups())) for bar in bars
    )
    assert len(edges) == 4 and edges[0][1] == approx(edges[1][0], abs=0.1)
