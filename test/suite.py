#!/usr/bin/python3 -B
"""Runs the tests of a suite that `make TEST=...` selects, by the same rules for every kind of suite.

usage: suite.py PATTERNS criterion PROGRAM [FLAG...]
       suite.py PATTERNS unittest DIRECTORY [--jobs N] [FLAG...]
       suite.py PATTERNS names NAME...                  prints the selected names

PATTERNS is one argument, with spaces between the patterns. A test is selected if its full name contains one of them,
where `*` stands for any text. An empty PATTERNS selects every test. A pattern that matches no test is an error.
"""

import argparse
import os
import re
import subprocess
import sys
import unittest


def select(patterns, names):
    selected = set() if patterns else set(names)
    for pattern in patterns:
        expression = ".*".join(map(re.escape, pattern.split("*")))
        matches = {name for name in names if re.search(expression, name)}
        if not matches:
            example = f"; the names look like {names[0]}" if names else ""
            sys.exit(f"TEST: no test of this suite matches '{pattern}'{example}")
        selected |= matches
    if not selected:
        sys.exit("this suite has no test to run")
    return selected


def criterion_names(program):
    listing = subprocess.run([program, "--list"], stdout=subprocess.PIPE, errors="replace", check=True).stdout
    suite = ""
    for line in listing.splitlines():
        if heading := re.fullmatch(r"(\w+): \d+ tests?", line):
            suite = heading[1]
        elif test := re.match(r"\W+(\w+)", line):
            yield f"{suite}/{test[1]}"


def run_criterion(patterns, program, *flags):
    if patterns:
        select(patterns, list(criterion_names(program)))
        alternatives = "|".join(re.sub(r"\*+", "*", f"*{pattern}*") for pattern in patterns)
        flags = ("--filter", f"@({alternatives})", *flags)
    os.execv(program, [program, *flags])


def flatten(suite):
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def share_of_child(tests, jobs):
    """Returns in each of `jobs` child processes. The parent exits once they have, and fails if one did."""
    children = []
    for number in range(min(jobs, len(tests))):
        children.append(os.fork())
        if not children[-1]:
            return tests[number::jobs]
    sys.exit(any([os.waitpid(child, 0)[1] for child in children]))


def run_unittest(patterns, directory, *flags):
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--jobs", type=int, choices=range(1, 65), default=1)
    options, flags = parser.parse_known_args(flags)

    class Program(unittest.TestProgram):
        def runTests(self):
            # A module that cannot be imported may hold the very test that was asked for.
            if self.testLoader.errors:
                sys.exit("\n".join(self.testLoader.errors))
            tests = list(flatten(self.test))
            selected = select(patterns, [test.id() for test in tests])
            tests = [test for test in tests if test.id() in selected]
            self.test = unittest.TestSuite(share_of_child(tests, options.jobs) if options.jobs > 1 else tests)
            super().runTests()

    # The folders beside this script are not packages, and must not hide any.
    sys.path.pop(0)
    Program(module=None, argv=["unittest", "discover", "-s", directory, *flags])


def print_names(patterns, *names):
    print(*sorted(select(patterns, names)))


if __name__ == "__main__":
    kinds = {"criterion": run_criterion, "unittest": run_unittest, "names": print_names}
    if len(sys.argv) < 4 or sys.argv[2] not in kinds:
        sys.exit(__doc__)
    kinds[sys.argv[2]](sys.argv[1].split(), *sys.argv[3:])
