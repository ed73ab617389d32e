import pytest


def _saved(content, path):
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        content.save(path)
    return path.as_uri()


@pytest.fixture
def visit_in_chromium(chromium, tmp_path):
    """Opens a stepper, or any HTML. The test fails if the page reports an error or asks for another file."""
    pages, faults = [], []

    def opened(content, width=1280, height=720, clock=False, **options):
        url = _saved(content, tmp_path / f"page{len(pages)}.html")
        page = chromium.new_page(viewport={"width": width, "height": height}, offline=True, **options)
        pages.append(page)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == url or faults.append(request.url))
        if clock:
            page.clock.install()
        page.goto(url)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def visit_in_firefox(firefox, tmp_path):
    pages = []
    firefox.faults.clear()

    def opened(content, width=1280, height=720):
        pages.append(firefox.open(_saved(content, tmp_path / f"page{len(pages)}.html"), width, height))
        return pages[-1]

    yield opened
    for page in pages:
        page.close()
    # It may lay a formula out when it has read only half of it, and then complains of that.
    assert not [fault for fault in firefox.faults if "Incorrect number of children" not in fault]


@pytest.fixture(params=["chromium", "firefox"])
def visit(request):
    return request.getfixturevalue(f"visit_in_{request.param}")
