import asyncio
import signal

import pytest

from aptl_mcp_common.concurrency.signals import on_stop_signal

pytestmark = pytest.mark.anyio


@pytest.fixture
def set_sighup():
    earlier = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, earlier)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_the_innermost_block_gets_a_stop_signal(number, set_sighup):
    set_sighup(signal.SIG_DFL)
    earlier, received = signal.getsignal(number), asyncio.Queue()

    with on_stop_signal(lambda: received.put_nowait("outer")):
        with on_stop_signal(lambda: received.put_nowait("inner")):
            signal.raise_signal(number)
            assert await received.get() == "inner"
        signal.raise_signal(number)
        assert await received.get() == "outer"

    assert signal.getsignal(number) is earlier


async def test_a_signal_that_nohup_ignores_stays_ignored(set_sighup):
    set_sighup(signal.SIG_IGN)

    with on_stop_signal(print):
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


async def test_a_server_in_another_thread_leaves_the_signals_alone():
    async def handler_within_block():
        with on_stop_signal(print):
            return signal.getsignal(signal.SIGTERM)

    assert await asyncio.to_thread(asyncio.run, handler_within_block()) is signal.getsignal(signal.SIGTERM)
