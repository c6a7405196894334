"""The counts that end a run of the conformance suite."""

import collections


def pytest_terminal_summary(terminalreporter):
    counts = collections.defaultdict(collections.Counter)
    for outcome in ("passed", "failed", "xfailed", "xpassed"):
        for report in terminalreporter.stats.get(outcome, ()):
            notes = dict(getattr(report, "user_properties", ()))
            if "conformance_engine" in notes:
                passed = outcome in ("passed", "xpassed")
                kernel = passed and notes["launched_kernel"]
                counts[notes["conformance_engine"]].update(run=1, passed=+passed, kernel=+kernel)
    if counts:
        terminalreporter.section("ONNX node cases")
    for engine, count in sorted(counts.items()):
        terminalreporter.line(
            f"{engine}: {count['passed']} of {count['run']} passed, "
            f"{count['kernel']} of them by launching a kernel"
        )
