"""What the calls of one run share: made at first use, and closed at the end."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

T = TypeVar("T")


class Resources(AsyncExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._made: dict[object, Any] = {}
        self._making: dict[object, asyncio.Lock] = {}

    async def get(self, key: object, create: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        if key not in self._made:
            async with self._making.setdefault(key, asyncio.Lock()):
                if key not in self._made:
                    self._made[key] = await self.enter_async_context(create())
        return self._made[key]  # type: ignore[no-any-return]
