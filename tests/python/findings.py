"""What the tests of the check backend share."""

import inspect

import anytile


def check(grid, kernel, *args):
    anytile.launch(None, grid, kernel, args, backend="check")


def only_finding(kind, grid, kernel, *args, **options):
    report = anytile.check(None, grid, kernel, args, **options)
    assert [finding.kind for finding in report.findings] == [kind], report
    return report.findings[0]


def line_of(function, text):
    lines, first = inspect.getsourcelines(getattr(function, "_pyfunc", function))
    return first + next(i for i, line in enumerate(lines) if text in line)
