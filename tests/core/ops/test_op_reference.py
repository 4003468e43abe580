"""Keeps the table in docs/ops.md current."""

from op_reference import PAGE, current_page


def test_the_page_lists_the_op_table():
    assert PAGE.read_text() == current_page(), "rewrite it with tests/harness/op_reference.py"
