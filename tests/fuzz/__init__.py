"""Coverage-guided fuzzing of the parsers: `python -m tests.fuzz TARGET --seconds N`.

A target is a module here with `seeds()`, which gives valid inputs, and `check(data)`, which raises on a
fault. It does not import atheris, so the ordinary tests can run it too.
"""

TARGETS = {
    "openwire": "tests.fuzz.openwire",
    "bodies": "tests.fuzz.bodies",
    "java-objects": "tests.fuzz.java_objects",
    "selector": "tests.fuzz.selector",
    "stomp": "tests.fuzz.stomp",
    "url": "tests.fuzz.url",
}
