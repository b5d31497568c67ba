"""Sphinx's settings. `make docs` builds the site into build/docs."""

import re
from importlib.metadata import version as installed_version

import jmsframework
import jmsframework.observability

# Some public names are loaded on first use, and autodoc lists only what a module already holds.
for package in (jmsframework, jmsframework.observability):
    vars(package).update({name: getattr(package, name) for name in package.__all__})

project = "jmsframework"
release = installed_version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False

myst_heading_anchors = 4
default_role = "code"
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    # Inherited members are shown, except those of these classes.
    "inherited-members": "BaseException, BaseModel, Filter, Message, OSError, dict, float, int, str, tuple",
}


def add_navigation(app, page, source):
    """Makes the side bar from the index's own headings and tables, so that the index stays plain Markdown."""
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            pages = "\n".join(re.findall(r"^\| \[.+?\]\((\S+?\.md)\)", section, re.M))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def unlink_repository_files(app, page, source):
    """The site holds only this folder, so a link that leaves it becomes plain text."""
    upwards = re.escape("../" * (page.count("/") + 1))
    source[0] = re.sub(rf"\[([^]]+)\]\({upwards}[^)]+\)", r"\1", source[0])


def setup(app):
    app.connect("source-read", unlink_repository_files)
    app.connect("source-read", add_navigation)
