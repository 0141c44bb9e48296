"""To be deleted once cli/ and live/ import from `quantml.text`."""

from quantml.text import ascii_signs, number, shortened, text_list, text_table

__all__ = ["ascii_signs", "number", "shortened", "text_list", "text_table"]
