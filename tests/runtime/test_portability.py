"""A run needs no more of Python, libc or the kernel than every Linux server has."""

import mmap
from types import SimpleNamespace

import pytest

from axiomrl import linux


@pytest.mark.parametrize("libc", [{}, {"memfd_create": lambda *_: -1}], ids=["missing", "refused"])
def test_memory_is_shared_without_memfd(monkeypatch, libc):
    monkeypatch.setattr(linux, "_libc", SimpleNamespace(**libc))
    descriptor = linux.anonymous_memory(4)
    one, other = mmap.mmap(descriptor, 4), mmap.mmap(descriptor, 4)
    one[1] = 7
    assert list(other[:]) == [0, 7, 0, 0]
