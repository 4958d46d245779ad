import pytest

from axiomrl.device import graphs
from axiomrl.device.precision import use_precision
from tests.device import replaying


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """One with graphs: a GPU where there is one, and always the CPU with a stand-in for the capture."""
    monkeypatch.setitem(graphs.CAPTURES, "cpu", replaying.capture)
    use_precision("fp32")
    return request.param
