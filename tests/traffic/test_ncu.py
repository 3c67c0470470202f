import pytest

from attnbench.measure.ncu import METRICS, Counts, errors_in, read_counts

HEADER = '"ID","Kernel Name","Stream","Metric Name","Metric Unit","Metric Value"'


def output(*launches, unit="byte"):
    rows = [
        f'"{number}","f<1, 2>(""x"")","{stream}","{metric}","{unit}","{value}"'
        for number, (stream, *values) in enumerate(launches)
        for metric, value in zip(METRICS, values, strict=False)
    ]
    return "\n".join(["==PROF== Connected", '"chatter', HEADER, *rows, "==PROF== Disconnected"])


def test_a_call_is_its_kernels_on_every_stream_and_the_writes_that_they_left_in_l2():
    text = output(
        (13, 900, 800, 700),
        *((7, 1, 2, 3), (21, 10, 20, 30), (13, 900, 5, 700)),
        *((7, 4, 5, 6), (13, 900, 0, 700)),
        (7, 1, 1, 1),  # cut short
    )
    assert read_counts(text) == [Counts(11, 27, 33), Counts(4, 5, 6)]


@pytest.mark.parametrize("text", ["1234567", "1,234,567", "1.234.567,00", "1\u202f234\u202f567"])
def test_numbers_are_read_in_any_locale(text):
    flush = (13, 0, 0, 0)
    assert read_counts(output(flush, (7, text, 0, 0), flush)) == [Counts(1_234_567, 0, 0)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (output((7, "n/a", 0, 0)), "as 'n/a'"),
        (output((7, "1.25", 0, 0), unit="Gbyte"), "Gbyte"),
        (output((7, 1, 2)), "lacks 'lts__t_bytes.sum'"),
    ],
)
def test_what_is_not_a_count_of_bytes_is_never_taken_for_one(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        read_counts(text)


def test_errors_are_told_once():
    text = "==PROF== Connected\n==ERROR== It broke.\n==ERROR== It broke.\n"
    assert (read_counts(text), errors_in(text)) == ([], "It broke.")
