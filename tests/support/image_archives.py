"""Small image archives for upload tests."""

import io
import zipfile

from PIL import Image


def write_color_archive(path, counts, extra=()):
    """Write a zip with a class directory of `counts[color]` images per color, plus the `extra` files."""
    with zipfile.ZipFile(path, "w") as archive:
        for color, count in counts.items():
            Image.new("RGB", (8, 8), color).save(buffer := io.BytesIO(), "PNG")
            for index in range(count):
                archive.writestr(f"set/{color}/{index}.png", buffer.getvalue())
        for name, content in dict(extra).items():
            archive.writestr(name, content)
    return path
