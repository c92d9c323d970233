"""Redraw the manual's pictures by running its examples: python docs/make_images.py [PAGE ...]"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

docs = Path(__file__).resolve().parent
illustrated = [docs / "tutorial.md", *sorted(docs.glob("gallery/*.md"))]

for page in [Path(name) for name in sys.argv[1:]] or illustrated:
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(blocks), {})
        for picture in Path().glob("*.png"):
            small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(docs / "images" / picture.name, optimize=True)
