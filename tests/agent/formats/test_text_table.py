from agent.formats.text_table import align, limited


def test_a_column_is_as_wide_as_its_widest_cell_or_its_minimum():
    rows = [("1", "abc", "x"), ("200", "d", "")]
    assert align(rows, "><<") == ["  1  abc  x", "200  d"]
    assert align(rows, "><<", min_widths=(5, 2), gap=" ") == ["    1 abc x", "  200 d"]


def test_rows_over_the_limit_are_counted():
    assert limited(30, None) == (25, ["... and 5 more (--limit 0 shows all)"])
    assert limited(30, 0) == limited(30, 30) == (30, [])
