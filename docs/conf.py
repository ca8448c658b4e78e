"""Sphinx's settings for the manual: ``make docs``."""

import cpmlc

project = "cpmlc"
release = cpmlc.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 4
default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_type_aliases = {"ArrayLike": "ArrayLike"}
autodoc_default_options = {"members": True}
python_use_unqualified_type_names = True
napoleon_use_ivar = True


def setup(app):
    """Leave out the methods that scikit-learn adds to every estimator for its metadata routing."""
    app.connect(
        "autodoc-skip-member", lambda _, kind, name, *rest: name.endswith("_request") or None
    )
