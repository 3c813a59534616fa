"""The profiles and the database of a real capture."""

from lab.host import Lab
from product import export
from profilers import (
    assert_folded_equals_report,
    assert_pprof_equals_report,
    assert_sqlite_equals_report,
    sqlite,
)
from rig import record, running


def test_exports_of_two_vcpus_equal_the_report(lab: Lab) -> None:
    with running(lab, "web", "castor", "pollux", "helper nap 1000000"):
        capture = record(lab, "web", "--for 100ms")
    rows = sqlite(export(capture, "sqlite"), "SELECT DISTINCT process FROM functions")
    assert {"castor", "pollux"} <= {row["process"] for row in rows}
    assert_pprof_equals_report(capture)
    assert_folded_equals_report(capture)
    assert_sqlite_equals_report(capture)
