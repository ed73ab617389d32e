"""argparse, taught that an argument which starts with a minus sign may be mathematics."""

import argparse
from collections.abc import Sequence


class Parser(argparse.ArgumentParser):
    def __init__(self, program: str) -> None:
        super().__init__(program, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Options and values may come in any order."""

        def is_mathematics(word: str) -> bool:
            return len(word) > 1 and word[0] == "-" and word[1] != "-" and word not in self._option_string_actions

        return self.parse_intermixed_args([f" {word}" if is_mathematics(word) else word for word in words])
