import pytest

from tests.simulators import Undeclared


@pytest.fixture(autouse=True)
def no_simulator_is_left_open():
    yield
    was_left, Undeclared.is_alive = Undeclared.is_alive, False
    assert not was_left
