"""Random choices that are the same on every machine and in every release: SHA-256 of a key and a counter."""

import hashlib
import struct
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Draws:
    def __init__(self, *key: str) -> None:
        self._key = "".join(f"{len(part)}:{part}" for part in key).encode("utf-8", "backslashreplace")
        self._blocks = 0
        self._words: list[int] = []

    def below(self, count: int) -> int:
        if not self._words:
            self._words = list(struct.unpack(">8I", hashlib.sha256(self._key + b"#%d" % self._blocks).digest()))
            self._blocks += 1
        return self._words.pop() % count  # counts are tiny beside 2³², so the bias is too

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]
