"""Tables and graphs. A view reads plain data and never imports torch."""
