"""The playground's first screen, with a value selected."""

import shutil
import threading
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from exprgrad.playground.examples import FIRST
from exprgrad.playground.server import Server


def make(folder: Path) -> None:
    with Server(replace(FIRST, select="v-1"), port=0) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 680})
        page.goto(server.url)
        page.wait_for_selector(".card.lit")
        page.screenshot(path=folder / "playground.png")
        server.shutdown()


if __name__ == "__main__":
    make(Path(__file__).parent)
