"""Legibility of the palette under color blindness and in both themes."""

from itertools import combinations

import numpy as np
import pytest
from plotly.colors import hex_to_rgb

from layerspectra.reporting.figures import style

# Machado, Oliveira and Fernandes (2009), at full severity, in linear RGB.
VISION_MATRICES = {
    "typical": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def to_linear_rgb(color):
    values = np.array(hex_to_rgb(color)) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def compute_contrast_ratio(*colors):
    low, high = sorted(RGB_TO_XYZ[1] @ to_linear_rgb(color) + 0.05 for color in colors)
    return high / low


@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_palette_colors_are_distinct_under_color_blindness(vision):
    def to_cielab(color):
        perceived = np.clip(VISION_MATRICES[vision] @ to_linear_rgb(color), 0, 1)
        x, y, z = np.cbrt(RGB_TO_XYZ @ perceived / RGB_TO_XYZ.sum(1))
        return np.array([116 * y, 500 * (x - y), 200 * (y - z)])

    pairs = combinations(map(to_cielab, style.COLORS), 2)
    assert min(np.linalg.norm(first - second) for first, second in pairs) > 15


@pytest.mark.parametrize("theme", [{}, style.DARK_THEME_COLORS], ids=["light", "dark"])
def test_text_and_lines_contrast_with_the_background(theme):
    background, *text_colors = (
        theme.get(color, color) for color in (style.BACKGROUND_COLOR, style.TEXT_COLOR, style.MUTED_COLOR)
    )
    assert min(compute_contrast_ratio(background, color) for color in text_colors) > 4.5
    assert min(compute_contrast_ratio(background, color) for color in style.COLORS) > 2.2
