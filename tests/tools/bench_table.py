"""Reads the table that `tensorplug bench` prints."""

import re


def timed_rows(table):
    """The case and the note of each row that has two times and a ratio."""
    time = r" +[\d.]+ [num]s"
    return dict(re.findall(rf"^(.+?){time}{time} +[\d.]+x *(.*)$", table, re.MULTILINE))
