"""Shares out what callers have in common, so that none can take all of it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

current_caller: ContextVar[str | None] = ContextVar("current_caller", default=None)
"""The name of the caller whose call is running. It is `None` outside of a call."""


class RateLimit:
    """A token bucket: it allows an amount of `burst` at once, and `per_second` each second after that."""

    def __init__(self, *, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._tokens = burst
        self._refilled_at = time.monotonic()

    @property
    def available(self) -> float:
        """How much is allowed now. It is negative after `spend` has taken more than there was."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._refilled_at) * self._per_second)
        self._refilled_at = now
        return self._tokens

    def allow(self, amount: float = 1) -> bool:
        """Return whether this amount is within the limit, and count it if so."""
        if self.available < amount:
            return False
        self._tokens -= amount
        return True

    def spend(self, amount: float) -> None:
        """Count this amount, even if it is over the limit."""
        self._tokens = self.available - amount

    def seconds_until(self, amount: float = 0) -> float:
        """Return how long it takes until this amount is available."""
        return max(0, amount - self.available) / self._per_second


class Budget:
    """An amount that callers hold for a while, such as bytes of memory, with a limit for each and for all.

    A caller can always hold `guaranteed`, so that small calls go on when others have used up the total.
    """

    def __init__(self, *, per_caller: int, total: int, guaranteed: int) -> None:
        self.per_caller = per_caller
        self.total = total
        self._guaranteed = guaranteed
        self._held: Counter[str] = Counter()
        self._held_by_all = 0

    def held_by(self, caller: str) -> int:
        return self._held[caller]

    @contextmanager
    def holding(self, caller: str) -> Iterator[Callable[[int], bool]]:
        """Yield a function that takes an amount until the block ends, or returns `False` if it is too much.

        A caller's only block may pass the caller's limit, and the only block of all may pass the total.
        One block's size therefore needs a limit of its own.
        """
        taken = 0

        def take(amount: int) -> bool:
            nonlocal taken
            held = self._held[caller] + amount
            fits_caller = held <= self.per_caller or self._held[caller] == taken
            fits_total = self._held_by_all + amount <= self.total or self._held_by_all == taken
            if not ((fits_caller and fits_total) or held <= self._guaranteed):
                return False
            taken += amount
            self._held[caller] = held
            self._held_by_all += amount
            return True

        try:
            yield take
        finally:
            self._held_by_all -= taken
            self._held[caller] -= taken
            if not self._held[caller]:
                del self._held[caller]


class Slots:
    """A semaphore of which one caller can hold only a part. Its other tasks wait behind other callers."""

    def __init__(self, *, per_caller: int, total: int) -> None:
        self._shared = asyncio.Semaphore(total)
        self._own: dict[str | None, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(per_caller))

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        """Wait for a slot for the current caller, and hold it until the block ends."""
        async with self._own[current_caller.get()], self._shared:
            yield
