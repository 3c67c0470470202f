"""What each view opens on, when there is more than a screen can hold."""

from itertools import product

from history.made_up import outcome, record


def lone_shapes(count):
    """As in a sweep of random shapes, no two differ in N alone."""
    for heads, impl in product(range(1, count + 1), ("flash", "sdpa", "sdpa-cudnn")):
        shape = {"heads": heads, "kv_heads": heads}
        yield outcome(1e-3, impl=impl, n=100 + heads, sweep="assorted", case=shape)


def sweeps_of_charts(site):
    return [text.split()[0] for text in site.page.locator(".columns header p").all_inner_texts()]


def test_the_leaderboard_opens_on_grids_however_many_lone_shapes_there_are(open_site, tmp_path):
    grids = [
        outcome(1e-3, impl=impl, n=n, sweep=pass_, case={"pass_": pass_})
        for pass_, impl, n in product(("backward", "forward"), ("flash", "sdpa"), (512, 1024, 2048))
    ]
    by_chance = outcome(1e-3, n=77, sweep="assorted")  # makes one panel with two N
    record(tmp_path, 0, *lone_shapes(10), by_chance, *grids)
    site = open_site(tmp_path).open("view=leaderboard")
    assert sweeps_of_charts(site)[:3] == ["forward", "backward", "assorted"]
    assert "assorted" not in site.text("tbody tr:first-child")
