"""An ordered `map` that computes ahead of its consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

ITEMS_PER_THREAD = 3  # so that a slow item does not leave the other threads idle


def prefetch_map[T, U](
    function: Callable[[T], U], items: Iterable[T], thread_count: int
) -> Iterator[U]:
    """Yield `function(item)`, computed by threads a bounded number of items ahead."""
    with ThreadPoolExecutor(thread_count) as pool:
        futures: deque[Future[U]] = deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > ITEMS_PER_THREAD * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
