"""Sphinx's settings. `make docs` builds from a copy of the manual that docs/tools/site.py lays out."""

import quantml

project = html_title = "quantml"
version = quantml.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: quoted values must stay as typed

default_role = "literal"  # docstrings mark code with single backticks, as Markdown does
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = html_show_copyright = html_show_sphinx = html_domain_indices = False
html_show_search_summary = False  # excerpts are fetched, which browsers refuse for a site opened from disk
copybutton_selector = "div:not(.highlight-output) > div.highlight > pre"
copybutton_exclude = ".linenos, .gp, .go"


def setup(app):
    from pygments.lexers.special import TextLexer

    app.add_lexer("output", TextLexer)
