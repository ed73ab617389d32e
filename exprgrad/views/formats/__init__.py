"""One module for each format that a table can take."""

FORMATS = ("text", "markdown", "latex", "html", "csv", "json")
ENDINGS = {
    ".txt": "text",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".csv": "csv",
    ".json": "json",
    ".pdf": "pdf",
}
