"""A limit on each account's requests: a bucket that holds a minute's worth, and refills."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from rag_opensearch.server.problems import Refusal


class Rates:
    """For the event loop alone. It remembers only the accounts of the last minute."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._clock = per_minute, clock
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def spend(self, account: Hashable) -> None:
        now = self._clock()
        while self._full_at and next(iter(self._full_at.values())) <= now:
            self._full_at.popitem(last=False)
        owed = max(self._full_at.get(account, now) - now, 0.0) + 60 / self._per_minute
        # The margin absorbs rounding in the sum of a full bucket's intervals.
        if owed > 60 + 1e-6:
            message = f"The limit is {self._per_minute:,} requests a minute for a user. Slow down."
            raise Refusal(429, message, kind="rate_limited", retry_after=owed - 60)
        self._full_at[account] = now + owed
        self._full_at.move_to_end(account)
