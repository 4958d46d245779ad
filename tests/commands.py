"""Runs the axiomrl command in this process, which spares each call an import of torch."""

import sys

from axiomrl.cli import commands


def axiomrl_command(*arguments):
    """Errors come through as exceptions."""
    outside, sys.argv = sys.argv, ["axiomrl", *map(str, arguments)]
    try:
        assert commands._dispatch() == 0
    finally:
        sys.argv = outside
