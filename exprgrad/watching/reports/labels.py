"""Layers' names, made short enough for a picture and still all different."""

from collections.abc import Sequence

_COMFORTABLE, _LONGEST = 28, 64


def short_labels(labels: Sequence[str]) -> list[str]:
    """Leading parts go first, such as base_model.model, but not the name of a numbered list such as layers."""
    parts = [label.split(".") for label in labels]
    while len(words := {each[0] for each in parts if len(".".join(each)) > _COMFORTABLE}) == 1:
        shorter = [each[1:] if each[0] in words and _may_lose_first(each) else each for each in parts]
        if shorter == parts or len(set(map(tuple, shorter))) < len(set(labels)):
            break
        parts = shorter
    short = [".".join(each) for each in parts]
    half = _LONGEST // 2
    cut = [label if len(label) <= _LONGEST else f"{label[: half - 1]}…{label[-half:]}" for label in short]
    return cut if len(set(cut)) == len(set(short)) else short


def _may_lose_first(parts: list[str]) -> bool:
    return len(parts) > 1 and not parts[0][-1:].isdigit() and not parts[1][:1].isdigit()
