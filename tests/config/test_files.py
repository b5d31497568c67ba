"""Files as people save and type them, and the limits on what they may hold."""

import pytest

YAML = "# café\nspring:\n  activemq:\n    user: café\n    send-timeout: 5s\n"
PROPERTIES = "# café\nspring.activemq.user=café\nspring.activemq.send-timeout=5s\n"

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "trailing-blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0").replace("=", "\xa0=\xa0").encode(),
    "foreign-comment": lambda text: b"# \xc2\x85 \xe9\xff\n" + text.encode(),
    "quoted-duration": lambda text: text.replace("5s", '"5s"').encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(("name", "text"), [("yaml", YAML), ("properties", PROPERTIES)], ids=["yaml", "props"])
def test_how_a_file_was_saved_makes_no_difference(load, name, text, form):
    activemq = load({f"application.{name}": SAVED_AS[form](text)}).spring.activemq

    assert (activemq.user, activemq.send_timeout.total_seconds()) == ("café", 5)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n---\n", "spring:\n", "spring.activemq.pool: {}"])
def test_a_file_with_no_values_gives_the_defaults(load, text):
    settings = load(text)

    assert {origin for _, _, origin in settings.effective()} == {"default"}
    assert settings.notices == []


def test_anchors_and_merge_keys_work_as_in_yaml(load):
    activemq = load(
        """
        first: &first {user: first, close-timeout: 1s, pool: {enabled: false}}
        second: &second {user: second, send-timeout: &wait 2s}
        spring.activemq:
          close-timeout: *wait
          pool: {max-connections: 3}
          <<: [*first, *second]
        """
    ).spring.activemq

    assert (activemq.user, activemq.close_timeout.seconds, activemq.send_timeout.seconds) == ("first", 2, 2)
    assert (activemq.pool.enabled, activemq.pool.max_connections) == (True, 3)


def test_map_keys_keep_their_case_and_dots(load):
    converter = load(
        """
        spring.jms.converter.type-id-mappings:
          shop.Order_Line: line
          "[shop.Order]": order
          [shop.Invoice]: invoice
        """
    ).spring.jms.converter

    assert converter.type_id_mappings == {
        "shop.Order_Line": "line",
        "shop.Order": "order",
        "shop.Invoice": "invoice",
    }


@pytest.mark.parametrize(
    "typed",
    ["*hunter2", "&hunter2", "!hunter2", "@hunter2", "{hunter2}", "[hunter2]", "hunter2: x", "{x}hunter2"],
)
def test_a_password_that_yaml_would_misread_is_refused_and_not_shown(refusal, typed):
    text = refusal(f"spring.activemq:\n  password: {typed}\n")

    assert text.startswith("application.yaml, line 2: ")
    assert "in quotes" in text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("mq:\n  a: 1\n  b: 2\n  a: 3", "line 4: mq.a is a duplicate of the key on line 2"),
        ("spring.activemq.password=hunter2", "line 1: expected `key: value` lines"),
        ("spring:\n\u3000activemq: {}", "line 2: the line is indented with a wide space"),
        ("```yaml\na: 1\n```", "line 1: ``` is Markdown"),
        ("a: 1\nb: \x01hunter2", "line 2: there is a control character"),
        ("a: 'hunter2\nb: 2\n", "starts on line 1"),
        ("a: {<<: 1}", "line 1: << takes a mapping"),
        ("spring.activemq:\n  broker-url:tcp://me:hunter2@mq", "Is a space missing after a colon?"),
        ("spring.activemq: {password:hunter2}", "spring.activemq.password is not a known key"),
    ],
)
def test_a_slip_in_yaml_is_named(refusal, content, cause):
    assert cause in refusal(content)


def test_a_bad_escape_in_properties_is_named_by_its_line(refusal):
    text = refusal({"application.properties": "a=1,\\\n  2\n\nspring.activemq.password=\\uhunter2"})

    assert text.startswith("application.properties, line 4: \\u must be followed by four hex digits")


def doubling(template, levels=40):
    return "k0: &k0 {a: b}\n" + "".join(template.format(n=n + 1, m=n) + "\n" for n in range(levels))


PAST_A_LIMIT = {
    "larger than 1 MiB": "#" * (1024 * 1024 + 1),
    "more than 100 documents": "---\na: 1\n" * 101,
    "nested more than 50 levels": "a: " + "[" * 60 + "]" * 60,
    "nest": "a: " + "[" * 100_000,  # libyaml refuses this itself, in some versions
    "an alias holds itself": "a: &a [*a]",
    "has over 50000 keys": doubling("k{n}: &k{n} [*k{m}, *k{m}]"),
    "with its aliases expanded": doubling("k{n}: &k{n} {{<<: [*k{m}, *k{m}]}}"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(refusal, limit):
    assert limit in refusal(PAST_A_LIMIT[limit])
