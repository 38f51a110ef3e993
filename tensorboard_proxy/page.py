"""Adds our script to TensorBoard's page."""

from pathlib import Path

SCRIPT = Path(__file__).with_name("page.js")
SCRIPT_PATH = "/gpulab.js"  # beside TensorBoard's page, whose policy allows no inline script
SCRIPT_TYPE = "text/javascript; charset=utf-8"


def with_script(page: bytes) -> bytes:
    ours = f'<script src=".{SCRIPT_PATH}"></script>'.encode()
    return page.replace(b"<tb-webapp>", ours + b"<tb-webapp>", 1)
