"""The pictures of docs/gallery.md. Its own examples make them, so that each input stands in one place."""

import re
import tempfile
from contextlib import ExitStack
from os import chdir, getcwd
from pathlib import Path

from PIL import Image

PAGE = Path(__file__).parent.parent / "docs" / "gallery.md"


def shrink(source: Path, target: Path, widest: int = 1500) -> None:
    """Line drawings need few colours, and a palette takes a third of the bytes."""
    picture = Image.open(source).convert("RGB")
    picture.thumbnail((widest, 4 * widest), Image.Resampling.LANCZOS)
    picture.quantize(160, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(target, optimize=True)


def make(folder: Path) -> None:
    """A picture gallery-NAME.png is the file NAME.png that an example saves."""
    text, scope = PAGE.read_text(encoding="utf-8"), {"__name__": "gallery"}
    folder = folder.resolve()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as undo:
        undo.callback(chdir, getcwd())
        chdir(scratch)
        code = Path(scratch, "gallery.py")  # in a file, where a traced function's lines can be read
        code.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)), "utf-8")
        exec(compile(code.read_text("utf-8"), code, "exec"), scope)
        for name in re.findall(r"\(\.\./figures/gallery-(.*?\.png)\)", text):
            shrink(Path(name), folder / f"gallery-{name}")


if __name__ == "__main__":
    make(Path(__file__).parent)
