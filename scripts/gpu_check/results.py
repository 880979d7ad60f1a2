"""The file of JSON lines, which grows as the check goes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]

PASSED = "passed"
FAILED = "failed"
TIMED_OUT = "timed out"
SKIPPED = "skipped"  # it does not apply here
NOT_RUN = "not run"  # for want of time, or of an earlier step
UNAVAILABLE = "unavailable"


def parse_record(text: str) -> Record | None:
    try:
        record = json.loads(text)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


class Results:
    """It keeps what earlier runs found in other stages, so that one table shows them all."""

    def __init__(self, path: Path, stages: Sequence[str]) -> None:
        earlier = map(parse_record, path.read_text().splitlines() if path.exists() else [])
        self._path = path
        self._records: list[Record] = []
        path.write_text("")
        for record in earlier:
            if record and "kind" in record and record.get("stage") not in stages:
                self.add(record)

    def add(self, record: Record) -> None:
        self._records.append(record)
        with self._path.open("a") as file:
            print(json.dumps(record), file=file)

    def of_kind(self, kind: str) -> list[Record]:
        return [record for record in self._records if record["kind"] == kind]
