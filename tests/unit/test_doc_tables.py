"""The generated tables in the docs match the code."""

import pytest

from docs import write_tables


@pytest.mark.parametrize("page", write_tables.TABLES, ids=lambda page: page.name)
def test_generated_table_is_up_to_date(page):
    assert page.read_text(encoding="utf-8") == write_tables.render_page(page), "run `make docs`"
