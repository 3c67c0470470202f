"""Saved shards, and whether they make up one whole gate."""

from collections.abc import Sequence
from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.store.saved_gates import Recording, read_recording


def saved_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the `.json` files under it."""
    return [
        file
        for path in paths
        for file in (sorted(path.rglob("*.json")) if path.is_dir() else [path])
    ]


def read_recordings(paths: Sequence[Path]) -> list[Recording]:
    """One saved gate, or shards of one."""
    files = saved_files(paths)
    recordings = [read_recording(file) for file in files]
    if len(recordings) < 2:
        return recordings
    by_index: dict[int, tuple[Path, Recording]] = {}
    for file, recording in zip(files, recordings, strict=True):
        if recording.shard is None:
            raise UsageError(f"{file} is a whole gate: only runs saved with --shard can be merged")
        for what, value in _identity(recording).items():
            if value != _identity(recordings[0])[what]:
                raise UsageError(f"{files[0]} and {file} are not of one gate: their {what} differ")
        index = recording.shard.index
        if index in by_index:
            raise UsageError(f"{by_index[index][0]} and {file} are both shard {index}")
        by_index[index] = file, recording
    return [by_index[index][1] for index in sorted(by_index)]


def _identity(recording: Recording) -> dict[str, object]:
    return {
        "commits": [side and side.commit for side in (recording.base, recording.head)],
        "numbers of shards": recording.shard and recording.shard.count,
        "inputs, cases or limits": recording.shard and recording.shard.plan,
    }


def missing_shards(recordings: Sequence[Recording]) -> str | None:
    if not recordings:
        return "nothing was measured: no saved run was found"
    shards = [recording.shard for recording in recordings if recording.shard]
    count = shards[0].count if shards else 0
    absent = sorted(set(range(1, count + 1)) - {shard.index for shard in shards})
    if not absent:
        return None
    return f"missing shard {', '.join(f'{index}/{count}' for index in absent)}"
