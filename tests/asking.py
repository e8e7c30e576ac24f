"""Helpers that call the sync or the async form of `ask`, `stream` and `run`."""

import asyncio

import handrail


def ask(is_async, *arguments, **options):
    if is_async:
        return asyncio.run(handrail.ask_async(*arguments, **options))
    return handrail.ask(*arguments, **options)


def run(is_async, *arguments, **options):
    if is_async:
        return asyncio.run(handrail.run_async(*arguments, **options))
    return handrail.run(*arguments, **options)


def stream(is_async, *arguments, **options):
    """All events, the snapshot after each, and the result."""

    async def gather():
        async with handrail.stream_async(*arguments, **options) as running:
            return [(event, running.snapshot()) async for event in running], running.result

    if is_async:
        seen, result = asyncio.run(gather())
    else:
        with handrail.stream(*arguments, **options) as running:
            seen, result = [(event, running.snapshot()) for event in running], running.result
    return [event for event, _ in seen], [snapshot for _, snapshot in seen], result


def run_stream(is_async, *arguments, until=lambda event, running: False, **options):
    """The events up to the one that `until` is true for, and the stream."""
    seen = []

    async def read():
        async with handrail.run_stream_async(*arguments, **options) as running:
            async for event in running:
                seen.append(event)
                if until(event, running):
                    break
        return running

    if is_async:
        return seen, asyncio.run(read())
    with handrail.run_stream(*arguments, **options) as running:
        for event in running:
            seen.append(event)
            if until(event, running):
                break
    return seen, running
