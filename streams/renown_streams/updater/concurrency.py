"""Running coroutines concurrently, with cancellation that waits for them to finish."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn


async def run_until_first_completes(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run `coroutines` until one completes. Cancel the others, then raise its error, if any."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_tasks(*tasks)
    next(task for task in tasks if task in done).result()


async def run_all(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run all `coroutines`. If one fails, cancel the others, then raise its error."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_tasks(*tasks)


async def cancel_tasks(*tasks: asyncio.Task[Any]) -> None:
    """Cancel `tasks` and wait until they have finished."""
    # Repeat, because a client library can swallow a cancellation that races with its own result.
    while pending := [task for task in tasks if task.cancel()]:
        await asyncio.wait(pending, timeout=1)
    await asyncio.gather(*tasks, return_exceptions=True)


async def run_periodically(interval: float, callback: Callable[[], Awaitable[object]]) -> NoReturn:
    """Await `callback` repeatedly, sleeping `interval` seconds before each call."""
    while True:
        await asyncio.sleep(interval)
        await callback()


async def run_steps_in_thread(steps: Iterator[bool]) -> None:
    """Exhaust `steps` in the default executor. Cancellation takes effect between two of them."""
    while await run_in_thread_shielded(partial(next, steps, False)):
        pass


async def run_in_thread_shielded[Result](work: Callable[[], Result]) -> Result:
    """Run `work` in the default executor, and return its result.

    A thread cannot be interrupted. If the caller is cancelled, `CancelledError` is delayed until
    `work` has returned, so that no store write outlives the caller.
    """
    future = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()  # mark it as retrieved, so that asyncio does not log it
        raise
